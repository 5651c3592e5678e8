// A GGUF header, and all that follows from it until the weights are handed to a backend.
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "gguf/model.h"
#include "harness.h"
#include "loading_backend.h"
#include "model/families/families.h"
#include "support/gguf_writer.h"
#include "support/temp_folder.h"

namespace kvfork::fuzz {
namespace {

using testing::GgufWriter;

constexpr char kFile = 'F';
constexpr char kHeader = 'H';  // Sound data follows it, however its length has changed.

GgufWriter seed() {
  return GgufWriter::llama(32)
      .set("tokenizer.chat_template", "{{ x }}")
      .set_list("tokenizer.ggml.tokens", {"a", "</s>"});
}

void load(const std::filesystem::path& path) {
  const gguf::Model file(path);
  Json::parse(file.tokenizer(), Json::Dialect::kPython);
  const Config config = file.config();
  const Checkpoint checkpoint = file.checkpoint(config);
  const Family& family = family_of(config);
  Loader plan(config);
  family.build(plan);
  plan.names().check_uses_all(checkpoint, config);
  LoadingBackend backend;
  Loader loader(plan, checkpoint, nullptr, backend, {});
  family.build(loader);
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all = {kHeader + seed().header(), kFile + seed().bytes()};
  // The others' translations, on a Llama's tensors. They share its keys, and have few of their own.
  for (const std::string architecture : {"qwen2", "gemma3", "gptneox", "nemotron_h", "qwen35"}) {
    GgufWriter other = seed().set("general.architecture", architecture);
    for (const char* key : {"attention.head_count", "attention.sliding_window_pattern",
                            "block_count", "ssm.time_step_rank"}) {
      other.set(architecture + "." + key, 2);
    }
    for (const char* key :
         {"attention.key_length_swa", "context_length", "embedding_length", "ssm.inner_size"}) {
      other.set(architecture + "." + key, 32);
    }
    all.push_back('T' + other.header());
  }
  return all;
}

bool accepts(char kind, std::string_view bytes) {
  static const auto path = scratch("model.gguf");
  static const std::string data = seed().data();
  std::string file(bytes);
  if (kind != kFile)
    file = file + std::string(round_up(file.size(), 32) - file.size(), '\0') + data;
  testing::write_file(path, file);
  const bool loads = returns<ModelError>([] { load(path); });
  if (kind == kFile || kind == kHeader) return loads;
  return returns<ModelError>([] { gguf::Model(path).config(); });
}

}  // namespace kvfork::fuzz
