// Asks, batches and branches on one shared text. The library works on token ids; these are GPT-2's.
//
//   kvfork_example MODEL_FOLDER
#include <kvfork/kvfork.h>

#include <cstddef>
#include <exception>
#include <iostream>
#include <span>
#include <vector>

namespace {

void print(std::span<const kvfork::Token> tokens) {
  for (const kvfork::Token token : tokens) std::cout << ' ' << token;
  std::cout << '\n';
}

void run(const char* folder) {
  kvfork::Model model(folder);
  std::cout << model.info().architecture << " on " << model.info().isa << '\n';

  // "The cat sat on the mat." is computed once.
  const kvfork::Prefix text = model.prefix({.tokens = {464, 3797, 3332, 319, 262, 2603, 13}});

  // " The cat" and " It" go on from it, as rows of the same steps.
  const std::vector<kvfork::GenerationRequest> requests = {
      {.prompt = {.tokens = {383, 3797}, .prefix = text}, .max_new_tokens = 8},
      {.prompt = {.tokens = {632}, .prefix = text},
       .max_new_tokens = 4,
       .sampling = {.temperature = 0.8F, .seed = 1}}};
  for (const kvfork::Generation& row : model.generate(requests)) {
    std::cout << "row " << row.row << " reused " << row.cached_tokens << " tokens:";
    print(row.tokens);
  }

  // The two likeliest tokens after each of " The dog", and what would follow each.
  const kvfork::Branches branches = model.branch({.tokens = {383, 3290}, .prefix = text}, 2);
  const std::vector<kvfork::TokenLogprob> next = branches.next_top(1);
  for (std::size_t row = 0; row < branches.size(); ++row) {
    const kvfork::Candidate& candidate = branches.candidates()[row];
    std::cout << "at " << candidate.position << ", " << candidate.tokens.front() << " (log p "
              << branches.logprobs()[row] << ") leads to " << next[row].token << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: kvfork_example MODEL_FOLDER\n";
    return 2;
  }
  try {
    run(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
