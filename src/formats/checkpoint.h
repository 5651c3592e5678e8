#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/file_tensor.h"
#include "tensor/tensor_source.h"

namespace kvfork {

// The named tensors of a model or adapter. Every header is validated when it opens, and data is
// read only on request. Every fault is a ModelError.
class Checkpoint {
 public:
  using Tensors = std::map<std::string, std::shared_ptr<const TensorSource>>;

  // model.safetensors, or the shards that model.safetensors.index.json lists.
  static Checkpoint open_folder(const std::filesystem::path& folder);
  static Checkpoint open_file(const std::filesystem::path& file);
  // `named` are what the model sees of `stored`.
  static Checkpoint of_gguf(const std::filesystem::path& file,
                            std::vector<std::shared_ptr<const FileTensor>> stored, Tensors named);

  bool is_gguf() const;
  std::vector<std::string> names() const;
  bool has(const std::string& name) const;

  // Throws if the tensor is missing, or is not of an Element. The result keeps its file open.
  std::shared_ptr<const TensorSource> tensor(const std::string& name) const;
  // Whether it is [outputs, inputs] even where transformers' module has it the other way round.
  bool has_outputs_as_rows(const std::string& name) const;

  // Whether two tensors have the same type, shape and bytes. It leaves the digest alone.
  bool equal(const std::string& first, const std::string& second) const;

  // A hash of every row read so far, with its tensor's name, type and its place. Neither sharding
  // nor the order or size of the reads changes it, so loading gives it for free.
  std::uint64_t digest() const;
  // The bytes read so far. Here and in the digest, a row that is read twice counts once.
  std::size_t bytes_read() const;

 private:
  struct Data;
  explicit Checkpoint(std::shared_ptr<Data> data);

  std::shared_ptr<Data> data_;
};

}  // namespace kvfork
