#include "engine/jobs/beam_task.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "engine/jobs/checks.h"
#include "engine/jobs/generation_task.h"
#include "kvfork/error.h"

namespace kvfork {
namespace {

constexpr float kMaxLengthPenalty = 6;  // A length to this power is still a float.

}  // namespace

CheckedPrompt check_request(Engine& engine, const BeamRequest& request) {
  if (request.beams == 0 || request.beams > kMaxBeams) {
    throw InputError(
        concat("There are ", request.beams, " beams. Choose from 1 to ", kMaxBeams, "."));
  }
  if (std::isnan(request.length_penalty) || std::abs(request.length_penalty) > kMaxLengthPenalty) {
    throw InputError(concat("length_penalty is ", request.length_penalty, ". Choose from ",
                            -kMaxLengthPenalty, " to ", kMaxLengthPenalty, "."));
  }
  const GenerationRequest& row = request.row;
  if (row.sampling.temperature != 0 || row.top_logprobs > 0 || row.mask) {
    throw InputError("Beam search takes no temperature, top_logprobs or grammar. Leave them out.");
  }
  return check_request(engine, row);
}

std::shared_ptr<BeamSearch> BeamTask::add_all(const CheckedPrompt& prompt,
                                              const BeamRequest& request, Tasks& tasks) {
  const ModelInfo& info = prompt.info();
  Decoder decoder(request.row, info.end_tokens, info.rules, info.context_length - prompt.size(), 0);
  std::vector<Token> counted;
  if (decoder.reads_prompt()) {
    counted = prompt.ids().tokens;
    std::fill_n(counted.begin(), std::min(request.row.penalty_start, counted.size()), kNoToken);
    std::erase(counted, kNoToken);
  }
  auto search = std::make_shared<BeamSearch>(request, std::move(decoder), info.vocab_size,
                                             std::move(counted));
  for (std::size_t beam = 0; beam < request.beams; ++beam) {
    TaskInput start = prompt.task_input(search->is_over() ? 0 : prompt.size());
    start.peers = request.beams;
    tasks.push_back(std::make_shared<BeamTask>(std::move(start), search, beam));
  }
  return search;
}

BeamTask::BeamTask(TaskInput start, std::shared_ptr<BeamSearch> search, std::size_t beam)
    : Task(std::move(start)),
      search_(std::move(search)),
      beam_(beam),
      prompt_length_(input().sequence.size()) {
  if (search_->is_over()) return;
  input().sequence.reach += search_->max_output() - 1;
  input().sequence.probes = {read_after(prompt_length_)};
}

void BeamTask::add_probe(const Sequence& sequence, std::size_t /*index*/, Batch& batch) {
  batch.head_rows.push_back({hidden_at(sequence, sequence.size() - 1), search_->ask(beam_)});
}

void BeamTask::take_probe(Sequence& sequence, std::size_t /*index*/,
                          std::span<const Reduced> answers) {
  check_answer(answers.front());
  search_->answer(beam_, answers.front());
  sequence.is_blocked = true;
  sequence.next_probe = 0;
}

void BeamTask::start_round(Sequence& sequence, PrefixTree& tree) {
  if (beam_ == 0 && !search_->advance()) check_answer({.status = Reduced::Status::kNothingToDraw});
  if (search_->is_over()) {
    sequence.tokens.resize(sequence.lease.length());
    sequence.probes.clear();
    return;
  }
  const std::span<const Token> output = search_->output(beam_);
  const auto old = std::span(sequence.tokens).subspan(prompt_length_);
  const std::size_t same = std::ranges::mismatch(old, output).in1 - old.begin();
  tree.retreat(sequence.lease, std::min(sequence.lease.length(), prompt_length_ + same));
  sequence.tokens.resize(prompt_length_);
  sequence.tokens.insert(sequence.tokens.end(), output.begin(), output.end());
  sequence.probes = {read_after(sequence.size())};

  // It must have a hybrid's state before the beam that made that goes on in it.
  if (tree.snapshot_policy().pages == 0 || sequence.lease.length() == 0) return;
  tree.follow(sequence.lease, sequence.tokens, sequence.reader());
  tree.seek_state(sequence.lease, std::span(sequence.tokens).first(sequence.lease.length()));
}

// The first beam counts for all: the prompt's tokens, and then the rounds.
Progress BeamTask::progress(const Sequence& /*sequence*/, Progress of_tokens) const {
  if (beam_ > 0) return {};
  const std::size_t rounds = search_->max_output();
  return {.done = of_tokens.done + (search_->is_over() ? rounds : search_->output(0).size()),
          .total = of_tokens.total + rounds};
}

}  // namespace kvfork
