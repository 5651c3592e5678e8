#include "decode/drafter.h"

#include <algorithm>

namespace kvfork {
namespace {

// A run this long is taken for a quotation without looking further.
constexpr std::size_t kSureRun = 12;

struct Run {
  std::size_t end = 0;
  std::size_t length = 0;
};

// The latest among equals. A scan costs microseconds, far less than an index would to build.
Run longest_earlier_run(std::span<const Token> tokens) {
  Run best;
  const std::size_t size = tokens.size();
  for (std::size_t end = size - 1; end > 0 && best.length < kSureRun; --end) {
    std::size_t length = 0;
    while (length < std::min(end, kSureRun) &&
           tokens[end - 1 - length] == tokens[size - 1 - length]) {
      ++length;
    }
    if (length > best.length) best = {end, length};
  }
  return best;
}

}  // namespace

std::vector<Token> Drafter::guess(std::span<const Token> tokens, std::size_t limit) const {
  if (tokens.empty() || limit == 0) return {};
  const Run run = longest_earlier_run(tokens);
  // Each second miss asks for one more token of evidence.
  const std::size_t evidence = std::min(2 + misses_ / 2, kSureRun);
  if (run.length < evidence) return {};

  std::vector<Token> guess;
  const std::size_t count = std::min(limit, misses_ < 2 ? 2 * run.length : 2);
  // Past the end, the source is the guess itself: the sequence is repeating a short cycle.
  for (std::size_t from = run.end; guess.size() < count; ++from) {
    const Token token = from < tokens.size() ? tokens[from] : guess[from - tokens.size()];
    if (token < 0) break;
    guess.push_back(token);
  }
  return guess;
}

void Drafter::learn(std::size_t accepted) { misses_ = accepted == 0 ? misses_ + 1 : 0; }

}  // namespace kvfork
