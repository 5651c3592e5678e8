#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <tuple>

#include "base/arithmetic.h"
#include "base/text.h"
#include "formats/errors.h"
#include "formats/json.h"

namespace kvfork {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::string_view kMetadataKey = "__metadata__";
constexpr std::size_t kMaxDimensions = 32;
// Far past any disk, and low enough that sums of sizes cannot overflow.
constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 56;

std::optional<std::size_t> element_bytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64" || dtype == "C64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "I16" || dtype == "U16" || dtype == "BF16") return 2;
  if (dtype == "BOOL" || dtype == "I8" || dtype == "U8" || dtype.starts_with("F8_")) return 1;
  return std::nullopt;
}

[[noreturn]] void refuse_tensor(std::string_view name, std::string_view fault) {
  throw FormatError(concat("its tensor ", excerpt(name), " ", fault));
}

// The limit holds for an empty tensor's other sides too, so that no product of sides overflows.
std::uint64_t count_elements(const TensorEntry& tensor) {
  std::uint64_t count = 1;
  for (const std::size_t side : tensor.shape) {
    if (side > kMaxElements / count) {
      refuse_tensor(tensor.name,
                    concat("claims the impossible shape ", format_shape(tensor.shape)));
    }
    count *= std::max<std::size_t>(side, 1);
  }
  return std::ranges::count(tensor.shape, 0U) > 0 ? 0 : count;
}

std::vector<std::size_t> parse_sizes(const Json::Member& tensor, std::string_view field) {
  const auto* list = tensor.value.find_as<Json::Array>(field);
  if (list == nullptr) refuse_tensor(tensor.key, concat("has no valid ", field));
  if (list->size() > kMaxDimensions) {
    refuse_tensor(tensor.key, concat("has more than ", kMaxDimensions, " numbers in its ", field));
  }
  std::vector<std::size_t> sizes;
  for (const Json& item : *list) {
    const auto* size = item.as<std::int64_t>();
    if (size == nullptr || *size < 0) {
      refuse_tensor(tensor.key, concat("has ", item.describe(), " in its ", field));
    }
    sizes.push_back(static_cast<std::size_t>(*size));
  }
  return sizes;
}

TensorEntry parse_tensor(const Json::Member& member) {
  const auto* dtype = member.value.find_as<std::string>("dtype");
  if (dtype == nullptr) refuse_tensor(member.key, "has no valid dtype");
  const std::vector<std::size_t> ends = parse_sizes(member, "data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1]) refuse_tensor(member.key, "has no valid data_offsets");

  TensorEntry tensor{member.key, *dtype, parse_sizes(member, "shape"), ends[0], ends[1] - ends[0]};
  const std::uint64_t count = count_elements(tensor);
  if (const auto size = element_bytes(*dtype); size && count * *size != tensor.bytes) {
    refuse_tensor(tensor.name, concat("has ", tensor.bytes, " bytes, but its shape ",
                                      format_shape(tensor.shape), " needs ", count * *size));
  }
  return tensor;
}

std::vector<std::pair<std::string, std::string>> parse_metadata(const Json& json) {
  if (json.as<std::nullptr_t>() != nullptr) return {};
  const auto* members = json.as<Json::Object>();
  if (members == nullptr) throw FormatError("its metadata is not an object");
  std::vector<std::pair<std::string, std::string>> metadata;
  for (const auto& [key, value, position] : *members) {
    const auto* text = value.as<std::string>();
    if (text == nullptr) {
      throw FormatError(concat("its metadata ", excerpt(key), " is not a string"));
    }
    metadata.emplace_back(key, *text);
  }
  return metadata;
}

void sort_and_check_places(std::vector<TensorEntry>& tensors) {
  std::ranges::sort(tensors, {}, [](const TensorEntry& tensor) {
    return std::tie(tensor.offset, tensor.bytes, tensor.name);
  });
  std::uint64_t end = 0;
  for (const TensorEntry& tensor : tensors) {
    if (tensor.offset < end) refuse_tensor(tensor.name, "overlaps another");
    if (tensor.offset > end) refuse_tensor(tensor.name, "comes after a gap in the data");
    end += tensor.bytes;
  }
}

// Adds an item to the comma-separated contents of a list or an object.
void add_item(std::string& items, const std::string& item) {
  if (!items.empty()) items += ',';
  items += item;
}

std::string encode_tensor(const TensorEntry& tensor) {
  std::string sides;
  for (const std::size_t side : tensor.shape) add_item(sides, std::to_string(side));
  return json_string(tensor.name) + R"(:{"dtype":)" + json_string(tensor.dtype) + R"(,"shape":[)" +
         sides + R"(],"data_offsets":[)" + std::to_string(tensor.offset) + "," +
         std::to_string(tensor.offset + tensor.bytes) + "]}";
}

}  // namespace

SafetensorsHeader SafetensorsHeader::parse(std::string_view bytes) {
  const Json root =
      Json::parse(bytes.substr(std::min(kLengthBytes, bytes.size())), Json::Dialect::kStrict);
  const auto* members = root.as<Json::Object>();
  if (members == nullptr) throw FormatError("its header is not a JSON object");
  SafetensorsHeader header;
  for (const Json::Member& member : *members) {
    if (member.key == kMetadataKey) {
      header.metadata = parse_metadata(member.value);
    } else {
      header.tensors.push_back(parse_tensor(member));
    }
  }
  sort_and_check_places(header.tensors);
  return header;
}

std::string SafetensorsHeader::encode(std::size_t alignment) const {
  std::string pairs;
  for (const auto& [key, text] : metadata) {
    add_item(pairs, json_string(key) + ":" + json_string(text));
  }
  std::string members = pairs.empty() ? "" : json_string(kMetadataKey) + ":{" + pairs + "}";
  for (const TensorEntry& tensor : tensors) add_item(members, encode_tensor(tensor));

  std::string bytes = std::string(kLengthBytes, '\0') + "{" + members + "}";
  bytes.resize(round_up(bytes.size(), alignment), ' ');
  const std::uint64_t length = bytes.size() - kLengthBytes;
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes;
}

void SafetensorsHeader::append(std::string name, std::string_view dtype,
                               std::vector<std::size_t> shape) {
  TensorEntry tensor{std::move(name), std::string(dtype), std::move(shape), data_bytes(), 0};
  const std::optional<std::size_t> size = element_bytes(dtype);
  if (!size) refuse_tensor(tensor.name, concat("has the unknown dtype ", excerpt(dtype)));
  tensor.bytes = count_elements(tensor) * *size;
  tensors.push_back(std::move(tensor));
}

std::uint64_t SafetensorsHeader::data_bytes() const {
  return tensors.empty() ? 0 : tensors.back().offset + tensors.back().bytes;
}

void SafetensorsHeader::check_size(const File& file, std::size_t header_bytes) const {
  const std::uint64_t expected = header_bytes + data_bytes();
  const std::uint64_t found = file.status().bytes;
  if (found == expected) return;
  throw FormatError(concat(found < expected ? "it is cut short" : "it goes on past its last tensor",
                           ", with ", found, " bytes where its header describes ", expected));
}

std::string read_header_bytes(const File& file, std::size_t limit) {
  std::uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > limit) {
    throw FormatError(concat("it claims a header of ", length, " bytes, and the limit is ", limit));
  }
  std::string bytes = file.read_start(kLengthBytes + length);
  if (bytes.size() < kLengthBytes + length) throw FormatError("it is cut short, inside its header");
  return bytes;
}

std::string_view dtype_of(Element element) {
  if (element == Element::kFloat32) return "F32";
  return element == Element::kFloat16 ? "F16" : "BF16";
}

std::optional<Element> element_of(std::string_view dtype) {
  for (const Element element : {Element::kFloat32, Element::kFloat16, Element::kBFloat16}) {
    if (dtype == dtype_of(element)) return element;
  }
  return std::nullopt;
}

}  // namespace kvfork
