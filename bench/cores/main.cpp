// Usage: kvfork_cores MODEL LAYERS TOKENS NEW_TOKENS QUESTION_TOKENS...
// Reads a text and asks questions, all on one core, with the work cut for one thread and then for
// 64. Prints, as JSON, how long each would take on several counts of cores. MODEL is one layer of a
// model that has LAYERS, and the times are those of the whole.
#include <array>
#include <exception>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "base/page.h"
#include "kvfork/kvfork.h"
#include "simulator.h"

namespace kvfork::bench {
namespace {

constexpr std::array<std::size_t, 3> kCores = {8, 32, 64};
constexpr std::size_t kWarmingTokens = 2500;  // A whole step, for its working memory.
constexpr std::size_t kSpareTokens = 10'000;  // For those and the questions.

struct Work {
  std::string model;
  std::size_t layers = 0;
  std::size_t tokens = 0;
  std::size_t new_tokens = 0;
  std::vector<std::size_t> question_tokens;
};

void print(const char* part, const std::vector<CoreSimulator::Machine>& machines) {
  for (const auto& machine : machines) {
    std::cout << R"({"part": ")" << part << R"(", "cores": )" << machine.cores << R"(, "seconds": )"
              << machine.seconds << "}\n";
  }
}

// The first touch of memory would weigh LAYERS times too much in a slice. So the cache is filled
// once, and then reuses those pages, as that of a model at work does.
Model warm_model(const Work& work, std::size_t threads) {
  ModelOptions options = {.dtype = "bfloat16", .device = "cpu", .threads = threads};
  const std::size_t tokens = work.tokens + kSpareTokens;
  Model sample(work.model, options);
  sample.prefix({{0}});
  options.memory = ceil_div(tokens, kPageTokens) * sample.stats().kv_bytes;
  Model model(work.model, options);
  const ModelInfo& info = model.info();
  const std::vector<float> zeros(tokens * info.kv_heads * info.head_dim);
  model.import_prefix(std::vector(info.layers, LayerKeysValues{zeros, zeros}), tokens);
  return model;
}

void simulate(const Work& work, std::span<const std::size_t> cores) {
  CoreSimulator simulator(cores, static_cast<double>(work.layers));
  Model model = warm_model(work, cores.back());
  std::mt19937 random(1);
  const auto text = [&](std::size_t length) {
    std::vector<Token> tokens(length);
    for (Token& token : tokens) token = static_cast<Token>(random() % model.info().vocab_size);
    return tokens;
  };
  model.score({{.prompt = {text(kWarmingTokens)}}});

  const Prompt document = {text(work.tokens)};
  simulator.restart();
  const Prefix prefix = model.prefix(document);
  print("read", simulator.restart());

  std::vector<GenerationRequest> questions;
  questions.reserve(work.question_tokens.size());
  for (const std::size_t length : work.question_tokens) {
    questions.push_back({.prompt = {text(length), prefix},
                         .max_new_tokens = work.new_tokens,
                         .ignore_eos = true,
                         .draft = false});
  }
  simulator.restart();
  for (const Generation& answer : model.generate(questions)) {
    if (answer.tokens.size() != work.new_tokens || answer.cached_tokens < work.tokens) {
      throw std::runtime_error("An answer is short, or its document was computed again.");
    }
  }
  print("ask", simulator.restart());
}

}  // namespace
}  // namespace kvfork::bench

int main(int argc, char** argv) {
  try {
    if (argc < 6)
      throw std::invalid_argument("Give MODEL LAYERS TOKENS NEW_TOKENS QUESTION_TOKENS...");
    kvfork::bench::Work work = {argv[1], std::stoul(argv[2]), std::stoul(argv[3]),
                                std::stoul(argv[4])};
    for (int i = 5; i < argc; ++i) work.question_tokens.push_back(std::stoul(argv[i]));
    kvfork::bench::simulate(work, std::array<std::size_t, 1>{1});
    kvfork::bench::simulate(work, kvfork::bench::kCores);
  } catch (const std::exception& error) {
    std::cerr << "kvfork_cores: " << error.what() << '\n';
    return 1;
  }
}
