#include "formats/file_tensor.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/model_file.h"

namespace kvfork {
namespace {

// Small enough that a piece is still in the core's own cache when it is hashed or compared.
constexpr std::size_t kPieceBytes = std::size_t{256} << 10;

// Another format's first bytes would read as an absurd length, and that would not help anyone.
void refuse_other_formats(const FileTensor::Origin& origin) {
  const std::string start = origin.file.read_start(9);
  if (start.ends_with('{')) return;
  const bool is_pytorch = start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02\x8A");
  if (!is_pytorch && !start.starts_with("GGUF")) return;
  throw ModelError(concat(origin.path.string(), " is a ", is_pytorch ? "PyTorch" : "GGUF",
                          " file, not safetensors. Use the files that save_pretrained writes."));
}

std::uint64_t hash_identity(const TensorEntry& entry) {
  return hash64(std::as_bytes(std::span(entry.shape)), hash64(entry.dtype, hash64(entry.name)));
}

}  // namespace

std::vector<std::shared_ptr<const FileTensor>> FileTensor::open_all(
    const std::filesystem::path& file) {
  return reading_model_file(file.native(), [&] {
    const auto origin = std::make_shared<Origin>(Origin{file, open_model_file(file)});
    refuse_other_formats(*origin);
    const std::string header_bytes = read_header_bytes(origin->file);
    SafetensorsHeader header = SafetensorsHeader::parse(header_bytes);
    header.check_size(origin->file, header_bytes.size());
    origin->data_start = header_bytes.size();

    std::vector<std::shared_ptr<const FileTensor>> tensors;
    tensors.reserve(header.tensors.size());
    for (TensorEntry& entry : header.tensors) {
      const std::optional<Element> element = element_of(entry.dtype);
      tensors.push_back(std::make_shared<const FileTensor>(origin, std::move(entry), element));
    }
    return tensors;
  });
}

FileTensor::FileTensor(std::shared_ptr<const Origin> origin, TensorEntry entry,
                       std::optional<Element> element)
    : origin_(std::move(origin)),
      entry_(std::move(entry)),
      element_(element),
      seed_(hash_identity(entry_)) {}

Element FileTensor::element() const {
  if (element_) return *element_;
  throw ModelError(concat("The tensor ", excerpt(name()), " in ", path().string(),
                          " has the dtype ", excerpt(entry_.dtype),
                          ". Use a checkpoint in float32, float16 or bfloat16, or a GGUF file."));
}

void FileTensor::read_rows(std::size_t first, std::size_t count, void* out) const {
  if (first > rows() || count > rows() - first) {
    throw ModelError(concat("Cannot read ", count, " rows from row ", first, " of ",
                            excerpt(name()), ", whose shape is ", format_shape(shape()), "."));
  }
  read_runs(first, count, row_bytes(), out);
}

void FileTensor::read_runs(std::size_t first, std::size_t count, std::size_t row_bytes,
                           void* out) const {
  if (row_bytes == 0) return;
  const std::size_t piece_rows = std::max<std::size_t>(kPieceBytes / row_bytes, 1);
  const std::span<std::byte> all(static_cast<std::byte*>(out), count * row_bytes);

  std::vector<std::uint64_t> hashes;
  for (std::size_t done = 0; done < count; done += hashes.size()) {
    hashes.resize(std::min(piece_rows, count - done));
    const std::span<std::byte> piece = all.subspan(done * row_bytes, hashes.size() * row_bytes);
    read_bytes((first + done) * row_bytes, piece);
    for (std::size_t i = 0; i < hashes.size(); ++i) {
      hashes[i] = hash64(piece.subspan(i * row_bytes, row_bytes), seed_ + first + done + i);
    }
    tally_rows(first + done, hashes, row_bytes);
  }
}

FileTensor::Tally FileTensor::tally() const {
  const std::scoped_lock lock(mutex_);
  return tally_;
}

bool FileTensor::equals(const FileTensor& other) const {
  const std::size_t bytes = entry_.bytes;
  if (dtype() != other.dtype() || shape() != other.shape() || bytes != other.entry_.bytes) {
    return false;
  }
  std::string ours;  // Strings compare by memcmp.
  std::string theirs;
  for (std::size_t done = 0; done < bytes && ours == theirs; done += ours.size()) {
    ours.resize(std::min(kPieceBytes, bytes - done));
    theirs.resize(ours.size());
    read_bytes(done, std::as_writable_bytes(std::span(ours)));
    other.read_bytes(done, std::as_writable_bytes(std::span(theirs)));
  }
  return ours == theirs;
}

void FileTensor::read_bytes(std::uint64_t offset, std::span<std::byte> out) const {
  reading_model_file(path().native(), [&] {
    origin_->file.read(origin_->data_start + entry_.offset + offset, out);
  });
}

void FileTensor::tally_rows(std::size_t first, std::span<const std::uint64_t> hashes,
                            std::size_t row_bytes) const {
  const std::scoped_lock lock(mutex_);
  if (tallied_rows_.size() < first + hashes.size()) tallied_rows_.resize(first + hashes.size());
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    if (tallied_rows_[first + i]) continue;
    tallied_rows_[first + i] = true;
    tally_.digest += hashes[i];
    tally_.bytes += row_bytes;
  }
}

}  // namespace kvfork
