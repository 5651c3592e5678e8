#include "store/prefix_layout.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <stdexcept>
#include <utility>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/errors.h"
#include "formats/safetensors.h"

namespace kvfork {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kMaxHeaderBytes = 0xFFFF;

// Every format starts alike: two bytes of the header's length, its six zeros, and this JSON.
constexpr std::size_t kSignatureAt = 2;
constexpr auto kSignature =
    "\0\0\0\0\0\0{\"__metadata__\":{\"format\":\"kvfork.prefix\",\"version\":\""sv;
constexpr std::size_t kVersionAt = kSignatureAt + kSignature.size();
constexpr std::size_t kChecksumAt = kVersionAt + R"(1","checksum":")"sv.size();
constexpr std::size_t kChecksumDigits = 16;

template <typename Items>
auto bytes_of(Items& items) {
  if constexpr (std::is_const_v<Items>) {
    return std::as_bytes(std::span(items));
  } else {
    return std::as_writable_bytes(std::span(items));
  }
}

void check_positions(const PrefixHeader& header) {
  if (const Token lowest = std::ranges::min(header.tokens); lowest < kNoToken) {
    throw FormatError(concat("it has the token id ", lowest));
  }
  if (header.first_hidden > header.tokens.size()) {
    throw FormatError("its hidden states begin past its last token");
  }
  std::size_t last = 0;
  for (const std::size_t position : header.snapshots) {
    if (position <= std::exchange(last, position) || position > header.tokens.size()) {
      throw FormatError("its snapshots are out of order, or past its last token");
    }
  }
}

// Returns its checksum.
std::uint32_t check_snapshot(std::size_t position, std::span<const float> floats) {
  if (!all_finite(floats.data(), Element::kFloat32, floats.size())) {
    throw FormatError(concat("its snapshot at position ", position, " is not finite"));
  }
  return static_cast<std::uint32_t>(hash64(std::as_bytes(floats), position));
}

// A block's share of one tensor.
struct Piece {
  std::span<std::byte> bytes;
  Element element;
  std::uint64_t offset;  // From the start of the states.

  bool is_finite() const {
    return all_finite(bytes.data(), element, bytes.size() / size_of(element));
  }
};

// Pairs `count` tokens of `states`, from `at` on, with their places in the file.
std::array<Piece, 3> pieces_of(const PrefixHeader& header, std::size_t block, std::size_t count,
                               TokenStates& states, std::size_t at) {
  const StateShape& shape = header.provenance.shape;
  std::uint64_t tensor_at = 0;
  const auto next = [&](std::span<std::byte> all, Element element, std::size_t token_bytes) {
    const std::uint64_t offset = tensor_at + block * kFileBlockTokens * token_bytes;
    tensor_at += header.tokens.size() * token_bytes;
    return Piece{all.subspan(at * token_bytes, count * token_bytes), element, offset};
  };
  return {next(bytes_of(states.hidden), Element::kFloat32, shape.hidden_size * sizeof(float)),
          next(states.keys, shape.element, shape.key_bytes()),
          next(states.values, shape.element, shape.key_bytes())};
}

[[noreturn]] void refuse_block(std::size_t block, std::size_t count, std::string_view fault) {
  const std::size_t first = block * kFileBlockTokens;
  throw FormatError(concat("the states of tokens ", first, " to ", first + count - 1, " ", fault));
}

}  // namespace

std::optional<std::uint32_t> claimed_format(const File& file) {
  const std::string start = file.read_start(kChecksumAt);
  // What a crash, or a copy that stopped, leaves of any file.
  if (start.find_first_not_of('\0') == std::string::npos) {
    throw FormatError(start.empty() ? "it is empty" : "it starts with nothing but zeros");
  }
  std::size_t compared = 0;
  std::size_t wrong = 0;
  for (; compared < kSignature.size() && kSignatureAt + compared < start.size(); ++compared) {
    if (start[kSignatureAt + compared] != kSignature[compared]) ++wrong;
  }
  // No other kind of file comes within a few bytes of the signature.
  if (wrong > compared / 16) return std::nullopt;
  if (wrong > 0) throw FormatError("its signature has changed");
  if (start.size() < kChecksumAt) throw FormatError("it is cut short, inside its header");
  std::uint32_t version = 0;
  std::from_chars(&start[kVersionAt], start.data() + start.size(), version);
  if (version == 0) throw FormatError("it has no valid format version");
  return version;
}

bool has_signature(const File& file) {
  const std::string start = file.read_start(kVersionAt);
  return start.size() == kVersionAt && start.ends_with(kSignature);
}

std::vector<Token> peek_tokens(const File& file, std::size_t count) {
  if (count > file.status().bytes / sizeof(Token)) throw FormatError("it is cut short");
  std::array<std::uint16_t, 1> length{};
  file.read(0, bytes_of(length));
  std::vector<Token> tokens(count);
  file.read(length[0] + (1 + ceil_div(count, kFileBlockTokens)) * sizeof(std::uint64_t),
            bytes_of(tokens));
  return tokens;
}

PrefixLayout::PrefixLayout(PrefixHeader header, std::string stored_as)
    : header_(std::move(header)), stored_as_(std::move(stored_as)) {
  const std::size_t header_bytes = encode_header(0).size();
  if (header_bytes > kMaxHeaderBytes) {
    throw FormatError(
        concat("its model's name does not fit a header of ", kMaxHeaderBytes, " bytes"));
  }
  check_positions(header_);
  place_tensors(header_.tokens.size(), header_.snapshots.size(), header_bytes);
}

PrefixLayout::PrefixLayout(const File& file) {
  const std::string header_bytes = read_header_bytes(file, kMaxHeaderBytes);
  const SafetensorsHeader container = SafetensorsHeader::parse(header_bytes);
  // Nothing is allocated until its size is within the limits and borne out by the file.
  PrefixDescription described = read_description(container);
  container.check_size(file, header_bytes.size());

  header_ = std::move(described.header);
  stored_as_ = std::move(described.stored_as);
  place_tensors(described.tokens, described.snapshots, header_bytes.size());
  header_.tokens.resize(described.tokens);
  header_.annotation.resize(described.annotation_bytes);
  file.read(checksums_at_, bytes_of(block_checksums_));
  file.read(tokens_at_, bytes_of(header_.tokens));
  file.read(snapshot_index_at_, bytes_of(snapshot_index_));
  for (const SnapshotEntry& entry : snapshot_index_) header_.snapshots.push_back(entry.position);
  file.read(annotation_at_, bytes_of(header_.annotation));
  if (header_bytes.substr(kChecksumAt, kChecksumDigits) != to_hex(index_checksum(header_bytes))) {
    throw FormatError("its header, tokens and annotation fail their checksum");
  }
  check_positions(header_);
}

std::size_t PrefixLayout::block_tokens(std::size_t block) const {
  return std::min(kFileBlockTokens, header_.tokens.size() - block * kFileBlockTokens);
}

void PrefixLayout::write(const File& file, const StateReader& states,
                         const SnapshotReader& snapshots) {
  const StateShape& shape = header_.provenance.shape;
  TokenStates buffer;
  for (std::size_t block = 0; block < block_checksums_.size(); ++block) {
    const std::size_t count = block_tokens(block);
    buffer.resize(shape, count);
    states(block * kFileBlockTokens, count, buffer);
    if (buffer.keys.size() != count * shape.key_bytes() ||
        buffer.values.size() != buffer.keys.size() ||
        buffer.hidden.size() != count * shape.hidden_size) {
      throw std::logic_error("a StateReader gave states of another shape");
    }
    std::uint64_t checksum = block;
    for (const Piece& piece : pieces_of(header_, block, count, buffer, 0)) {
      if (!piece.is_finite()) refuse_block(block, count, "are not finite");
      checksum = hash64(piece.bytes, checksum);
      file.write(states_at_ + piece.offset, piece.bytes);
    }
    block_checksums_[block] = checksum;
  }
  write_snapshots(file, snapshots);
  const std::string header_bytes = encode_header(index_checksum(encode_header(0)));
  file.write(0, bytes_of(header_bytes));
  file.write(checksums_at_, bytes_of(block_checksums_));
  file.write(tokens_at_, bytes_of(header_.tokens));
  file.write(snapshot_index_at_, bytes_of(snapshot_index_));
  file.write(annotation_at_, bytes_of(header_.annotation));
}

void PrefixLayout::write_snapshots(const File& file, const SnapshotReader& snapshots) {
  std::vector<float> floats(header_.provenance.shape.snapshot_floats());
  for (std::size_t i = 0; i < snapshot_index_.size(); ++i) {
    snapshots(i, floats);
    const std::size_t position = header_.snapshots[i];
    snapshot_index_[i] = {static_cast<std::uint32_t>(position), check_snapshot(position, floats)};
    file.write(snapshots_at_ + i * floats.size() * sizeof(float), bytes_of(floats));
  }
}

void PrefixLayout::read_snapshot(const File& file, std::size_t index, std::span<float> out) const {
  file.read(snapshots_at_ + index * out.size_bytes(), std::as_writable_bytes(out));
  const auto [position, checksum] = snapshot_index_[index];
  if (check_snapshot(position, out) != checksum) {
    throw FormatError(concat("its snapshot at position ", position, " fails its checksum"));
  }
}

void PrefixLayout::read_block(const File& file, std::size_t block, TokenStates& out,
                              std::size_t at) const {
  const std::size_t count = block_tokens(block);
  std::uint64_t checksum = block;
  bool finite = true;
  for (const Piece& piece : pieces_of(header_, block, count, out, at)) {
    file.read(states_at_ + piece.offset, piece.bytes);
    checksum = hash64(piece.bytes, checksum);
    finite = finite && piece.is_finite();
  }
  if (checksum != block_checksums_[block]) refuse_block(block, count, "fail their checksum");
  if (!finite) refuse_block(block, count, "are not finite");
}

void PrefixLayout::place_tensors(std::size_t tokens, std::size_t snapshots,
                                 std::size_t header_bytes) {
  const StateShape& shape = header_.provenance.shape;
  snapshot_index_.resize(snapshots);
  block_checksums_.resize(ceil_div(tokens, kFileBlockTokens));
  checksums_at_ = header_bytes;
  tokens_at_ = checksums_at_ + block_checksums_.size() * sizeof(std::uint64_t);
  snapshot_index_at_ = tokens_at_ + tokens * sizeof(Token);
  snapshots_at_ = snapshot_index_at_ + snapshots * sizeof(SnapshotEntry);
  states_at_ = snapshots_at_ + snapshots * shape.snapshot_floats() * sizeof(float);
  annotation_at_ = states_at_ + tokens * shape.token_bytes();
}

std::string PrefixLayout::encode_header(std::uint64_t checksum) const {
  return describe_prefix(header_, stored_as_, checksum).encode();
}

// Covers every byte but the states, and those too, by way of their checksums.
std::uint64_t PrefixLayout::index_checksum(std::string header_bytes) const {
  header_bytes.replace(kChecksumAt, kChecksumDigits, kChecksumDigits, '0');
  std::uint64_t checksum = hash64(header_bytes);
  checksum = hash64(bytes_of(block_checksums_), checksum);
  checksum = hash64(bytes_of(header_.tokens), checksum);
  if (!snapshot_index_.empty()) checksum = hash64(bytes_of(snapshot_index_), checksum);
  return hash64(header_.annotation, checksum);
}

}  // namespace kvfork
