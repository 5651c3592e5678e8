// Random work for a tiny model: rows of every job, on roots that reach the engine in every way.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/page.h"
#include "kvfork/kvfork.h"
#include "support/dice.h"
#include "support/tiny_model.h"

namespace kvfork::testing {

// What rows share, and how it reaches the engine.
struct Root {
  enum class Form : std::uint8_t { kInPrompt, kHeld, kLoaded, kImported, kEmbedded };

  Form form = Form::kInPrompt;
  std::vector<Token> tokens;
  std::vector<float> embeddings;  // They follow the tokens.
  std::size_t size = 0;
};

struct Row {
  enum class Job : std::uint8_t { kGenerate, kScore, kBranch, kReadStates, kHidden, kBeams };

  Job job = Job::kGenerate;
  std::size_t root = 0;
  std::size_t root_length = 0;
  std::vector<Token> tokens;
  GenerationRequest generation;  // These two lack their prompts.
  ScoreRequest scoring;
  std::vector<Candidate> candidates;
  std::vector<std::size_t> layers;
  std::size_t beams = 0;

  std::size_t reach() const {
    const bool generates = job == Job::kGenerate || job == Job::kBeams;
    return root_length + tokens.size() + (generates ? generation.max_new_tokens : 0);
  }
};

// Roots and rows all start as one text does, and leave it anywhere.
class Forest {
 public:
  struct Size {
    std::size_t rows = 0;
    std::size_t new_tokens = 0;  // The most that one row generates.
  };

  Forest(Dice& dice, const ModelInfo& info, Size size)
      : is_hybrid(info.snapshot_bytes > 0),
        has_arrays(!is_hybrid && info.architecture != "gemma4_text"),
        dice_(&dice),
        new_tokens_(size.new_tokens),
        layers_(info.layers),
        text_(draw_tokens(TinyModel::kContextLength)) {
    // Rows on the first two run past the ends of attention's segments.
    const std::array lengths = {dice.between(490, 515), dice.between(230, 260), dice.between(1, 99),
                                kPageTokens * dice.between(1, 2), dice.between(1, 40)};
    const std::size_t first_form = dice.between(0, 4);
    for (const std::size_t length : lengths) {
      auto form = static_cast<Root::Form>((first_form + roots.size()) % 5);
      if (form == Root::Form::kImported && !has_arrays) form = Root::Form::kInPrompt;
      if (form == Root::Form::kEmbedded && info.architecture == "gemma4_text") {
        form = Root::Form::kHeld;
      }
      add_root(form, length, info.hidden_size);
    }
    while (rows.size() < size.rows) add_row(rows.size() < 4 ? rows.size() / 2 : dice.between(2, 4));
  }

  bool is_hybrid;
  bool has_arrays;  // Whether keys and values can be copied in and out.
  std::vector<Root> roots;
  std::vector<Row> rows;

 private:
  std::vector<Token> draw_tokens(std::size_t count) { return random_tokens(count, dice_->seed()); }

  std::vector<Token> leave_text(std::size_t position, std::size_t count, std::size_t shared) {
    std::vector<Token> tokens = draw_tokens(count);
    std::copy_n(&text_[position], shared, tokens.begin());
    return tokens;
  }

  void add_root(Root::Form form, std::size_t size, std::size_t width) {
    const std::size_t own = dice_->between(0, std::min<std::size_t>(size, 40));
    Root& root = roots.emplace_back(Root{form, leave_text(0, size, size - own), {}, size});
    if (form != Root::Form::kEmbedded) return;
    root.tokens.resize(size - std::max<std::size_t>(own, 1));
    for (const Token number : draw_tokens((size - root.tokens.size()) * width)) {
      root.embeddings.push_back(static_cast<float>(number - 40) / 50);
    }
  }

  void add_row(std::size_t index) {
    Dice& dice = *dice_;
    const Root& root = roots[index];
    Row row = {.root = index, .root_length = root.size};
    if (dice.one_in(3)) row.root_length -= dice.between(0, std::min<std::size_t>(root.size, 45));
    // A hybrid cannot go on from among input vectors.
    if (is_hybrid && row.root_length < root.size) {
      row.root_length = std::min(row.root_length, root.tokens.size());
    }
    const bool root_predicts = row.root_length > 0 && root.form != Root::Form::kImported;
    const std::size_t count = root_predicts && dice.one_in(6) ? 0 : dice.between(1, 45);
    row.tokens = leave_text(row.root_length, count, dice.between(0, count));

    using enum Row::Job;
    const std::array jobs = {kGenerate, kGenerate, kGenerate,   kGenerate, kScore,
                             kScore,    kBranch,   kReadStates, kHidden,   kBeams};
    row.job = jobs[dice.between(0, jobs.size() - 1)];
    if (row.job == kGenerate) draw_generation(row.generation);
    if (row.job == kBeams) {
      draw_generation(row.generation);
      row.beams = dice.between(2, 4);
      row.generation.max_new_tokens = dice.between(1, 12);
      row.generation.top_logprobs = 0;
      row.generation.sampling = {.allow = row.generation.sampling.allow};
    }
    for (std::size_t i = row.job == kHidden ? dice.between(1, 2) : 0; i > 0; --i) {
      row.layers.push_back(dice.between(0, layers_));
    }
    if (row.job == kScore) draw_scoring(row.scoring, dice.between(root_predicts ? 0 : 1, count));
    for (std::size_t i = row.job == kBranch ? dice.between(1, 20) : 0; i > 0; --i) {
      const auto after = static_cast<std::ptrdiff_t>(dice.between(root_predicts ? 0 : 1, count));
      row.candidates.push_back({after - 1, draw_tokens(dice.one_in(4) ? dice.between(2, 40) : 1)});
    }
    rows.push_back(row);

    // Further samples of one prompt share their outputs for as long as they agree.
    while (row.job == kGenerate && index >= 2 && dice.one_in(3)) {
      ++row.generation.sampling.sample;
      rows.push_back(row);
    }
  }

  void draw_generation(GenerationRequest& request) {
    Dice& dice = *dice_;
    request = {.max_new_tokens = dice.between(1, new_tokens_),
               .min_new_tokens = dice.between(0, 20),
               .ignore_eos = dice.one_in(2),
               .top_logprobs = dice.between(0, 2),
               .draft = !dice.one_in(4)};
    Sampling& sampling = request.sampling;
    // With so few tokens a row often repeats itself, so its drafts are often right, and often not.
    if (dice.one_in(2)) sampling.allow = {3, 4, 5};
    if (dice.one_in(4)) sampling.repetition_penalty = 1.3F;
    if (dice.one_in(4)) sampling.frequency_penalty = 0.2F;
    if (dice.one_in(4)) sampling.logit_bias = {{4, 2.0F}};
    if (dice.one_in(3)) return;
    sampling.temperature = static_cast<float>(dice.between(3, 12)) / 10;
    sampling.seed = dice.between(0, 1000);
    if (dice.one_in(3)) sampling.top_k = 5;
    if (dice.one_in(3)) sampling.top_p = 0.8;
    if (dice.one_in(3)) sampling.min_p = 0.05;
  }

  void draw_scoring(ScoreRequest& request, std::size_t first) {
    request = {.first = first, .after_last = true, .top_logprobs = 2, .entropy = dice_->one_in(2)};
    request.ranks = true;
    if (dice_->one_in(2)) request.layer = dice_->between(0, layers_);
    request.mass_of = std::make_shared<const std::vector<Token>>(std::vector<Token>{1, 7, 80});
  }

  Dice* dice_;
  std::size_t new_tokens_;
  std::size_t layers_;
  std::vector<Token> text_;
};

}  // namespace kvfork::testing
