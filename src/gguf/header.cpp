#include "gguf/header.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <string>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "formats/errors.h"
#include "tensor/quantised.h"

namespace kvfork::gguf {
namespace {

// Gemma 4's header takes 16 MB, and has 1.3 million values.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::uint64_t kMaxValues = 4'000'000;
constexpr std::size_t kMaxRank = 4;

// Goes through the file's start, and reads more of it as needed.
class Cursor {
 public:
  explicit Cursor(const File& file) : file_(&file), file_bytes_(file.status().bytes) {}

  std::uint64_t position() const { return position_; }

  template <typename Number>
  Number take() {
    Number number;
    std::memcpy(&number, advance(sizeof number), sizeof number);
    return number;
  }

  std::string take_string() {
    const auto size = take<std::uint64_t>();
    return {advance(size), size};
  }

  // Of things that are about to be read.
  std::size_t take_count() {
    const auto count = take<std::uint64_t>();
    if (count > kMaxValues - values_) {
      throw FormatError(concat("it claims more than ", kMaxValues, " values in its header"));
    }
    values_ += count;
    return count;
  }

 private:
  const char* advance(std::uint64_t size) {
    if (size > file_bytes_ - position_) throw FormatError("it is cut short, inside its header");
    if (size > kMaxHeaderBytes - position_) {
      throw FormatError(concat("it claims a header of more than ", kMaxHeaderBytes, " bytes"));
    }
    position_ += size;
    if (const std::size_t held = bytes_.size(); position_ > held) {
      bytes_.resize(std::min(round_up(position_, 1 << 18), file_bytes_));
      file_->read(held, std::as_writable_bytes(std::span(bytes_).subspan(held)));
    }
    return &bytes_[position_ - size];
  }

  const File* file_;
  std::uint64_t file_bytes_;
  std::string bytes_;
  std::uint64_t position_ = 0;
  std::uint64_t values_ = 0;
};

enum class ValueType : std::uint32_t {  // NOLINT(performance-enum-size): as in the file.
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kList,
  kU64,
  kI64,
  kF64,
};

Json take_item(Cursor& in, ValueType type) {
  using enum ValueType;
  const auto whole = [](std::int64_t number) { return Json{number}; };
  if (type == kU8 || type == kBool) return whole(in.take<std::uint8_t>());
  if (type == kI8) return whole(in.take<std::int8_t>());
  if (type == kU16) return whole(in.take<std::uint16_t>());
  if (type == kI16) return whole(in.take<std::int16_t>());
  if (type == kU32) return whole(in.take<std::uint32_t>());
  if (type == kI32) return whole(in.take<std::int32_t>());
  if (type == kU64 || type == kI64) return whole(in.take<std::int64_t>());
  if (type == kF32) return {double{in.take<float>()}};
  if (type == kF64) return {in.take<double>()};
  if (type == kString) return {in.take_string()};
  throw FormatError(concat("it has a value of the unknown type ", static_cast<unsigned>(type)));
}

Json take_value(Cursor& in) {
  const auto type = in.take<ValueType>();
  if (type == ValueType::kBool) return {in.take<std::uint8_t>() != 0};
  if (type != ValueType::kList) return take_item(in, type);
  const auto item_type = in.take<ValueType>();
  Json::Array items;
  for (std::size_t left = in.take_count(); left > 0; --left) {
    items.push_back(take_item(in, item_type));
  }
  return {std::move(items)};
}

Json take_metadata(Cursor& in, std::size_t count) {
  Json::Object members;
  while (members.size() < count) {
    std::string key = in.take_string();
    members.push_back({std::move(key), take_value(in), members.size()});
  }
  std::ranges::sort(members, {}, &Json::Member::key);
  const auto twice = std::ranges::adjacent_find(members, {}, &Json::Member::key);
  if (twice != members.end()) throw FormatError("it has the key " + excerpt(twice->key) + " twice");
  return {std::move(members)};
}

Element element_numbered(std::uint32_t type, const std::filesystem::path& path) {
  using enum Element;
  static const std::map<std::uint32_t, Element> known = {
      {0, kFloat32}, {1, kFloat16}, {2, kQ4_0},      {3, kQ4_1},  {6, kQ5_0},
      {7, kQ5_1},    {8, kQ8_0},    {12, kQ4_K},     {13, kQ5_K}, {14, kQ6_K},
      {20, kIQ4_NL}, {23, kIQ4_XS}, {30, kBFloat16}, {39, kMXFP4}};
  static const std::map<std::uint32_t, const char*> others = {
      {10, "Q2_K"},    {11, "Q3_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"},
      {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},   {22, "IQ2_S"},
      {29, "IQ1_M"},   {34, "TQ1_0"}, {35, "TQ2_0"},   {40, "NVFP4"}};
  if (known.contains(type)) return known.at(type);
  std::string names;
  for (const auto& [number, element] : known) names += concat(name_of(element), ", ");
  throw ModelError(concat(path.string(), " has weights of the type ",
                          others.contains(type) ? others.at(type) : concat("numbered ", type),
                          ". kvfork reads ", names, "so choose a file such as Q4_K_M."));
}

[[noreturn]] void refuse_tensor(const TensorEntry& tensor, std::string_view fault) {
  throw FormatError(concat("its tensor ", excerpt(tensor.name), " ", fault));
}

Header::Tensor take_tensor(Cursor& in, const std::filesystem::path& path) {
  constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 56;  // No size can then overflow.
  TensorEntry entry = {in.take_string()};
  const auto rank = in.take<std::uint32_t>();
  if (rank == 0 || rank > kMaxRank) refuse_tensor(entry, concat("claims ", rank, " dimensions"));
  std::uint64_t count = 1;
  while (entry.shape.size() < rank) {
    const auto side = in.take<std::uint64_t>();
    if (side == 0 || side > kMaxElements / count)
      refuse_tensor(entry, "claims an impossible shape");
    count *= side;
    entry.shape.insert(entry.shape.begin(), side);
  }
  const Element element = element_numbered(in.take<std::uint32_t>(), path);
  if (is_quantised(element) && entry.shape.back() % quantisation_of(element).block_weights != 0) {
    refuse_tensor(entry, concat("has rows that are not whole blocks of ", name_of(element)));
  }
  entry.dtype = name_of(element);
  entry.offset = in.take<std::uint64_t>();
  entry.bytes = bytes_of(element, count);
  return {std::move(entry), element};
}

void check_start(Cursor& in, const File& file, const std::filesystem::path& path) {
  if (file.read_start(4) != "GGUF") {
    throw ModelError(concat(path.string(), " is a file, but not a GGUF file. Give the model's ",
                            "folder, or its Hugging Face id."));
  }
  in.take<std::uint32_t>();
  const auto version = in.take<std::uint32_t>();
  if (version == 2 || version == 3) return;  // They differ only in allowing big-endian files.
  throw ModelError(concat(path.string(), " is in ",
                          version == 3U << 24 ? "big-endian GGUF" : concat("GGUF ", version),
                          ". Choose a little-endian file of version 2 or 3."));
}

std::uint64_t alignment_of(const Json& metadata) {
  const Json* json = metadata.find("general.alignment");
  if (json == nullptr) return 32;
  const auto* alignment = json->as<std::int64_t>();
  if (alignment == nullptr || *alignment < 1 ||
      !std::has_single_bit(static_cast<std::uint64_t>(*alignment))) {
    throw FormatError("its alignment is " + json->describe() + ", not a power of two");
  }
  return *alignment;
}

}  // namespace

Header Header::read(const File& file, const std::filesystem::path& path) {
  Cursor in(file);
  check_start(in, file, path);
  const std::size_t count = in.take_count();
  Header header = {take_metadata(in, in.take_count())};
  while (header.tensors.size() < count) header.tensors.push_back(take_tensor(in, path));
  const std::uint64_t alignment = alignment_of(header.metadata);
  header.data_start = round_up(in.position(), alignment);

  const std::uint64_t file_bytes = file.status().bytes;
  const std::uint64_t data_bytes = file_bytes - std::min(header.data_start, file_bytes);
  std::ranges::sort(header.tensors, {}, [](const Tensor& each) { return each.entry.offset; });
  std::uint64_t end = 0;
  for (const auto& [entry, element] : header.tensors) {
    if (entry.offset < end) refuse_tensor(entry, "overlaps another");
    if (entry.offset % alignment != 0) refuse_tensor(entry, "is not aligned");
    if (entry.offset > data_bytes || entry.bytes > data_bytes - entry.offset) {
      throw FormatError(concat("it is cut short: its tensor ", excerpt(entry.name),
                               " ends past its ", file_bytes, " bytes"));
    }
    end = entry.offset + entry.bytes;
  }
  return header;
}

}  // namespace kvfork::gguf
