#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "decode/decoder.h"
#include "decode/drafter.h"
#include "engine/jobs/mask_slot.h"
#include "engine/loop/task.h"
#include "engine/prefix/prompt.h"
#include "kvfork/generation.h"

namespace kvfork {

// Throws if the request is wrong.
CheckedPrompt check_request(Engine& engine, const GenerationRequest& request);

// Where the tasks of one stream leave word for its reader. Guarded by the loop's mutex.
struct Outbox {
  std::vector<std::size_t> unread;  // The tasks that have something, by index. It has room for all.
  std::size_t generated_tokens = 0;
};

// Draws a token after the last one, and after each token that it has guessed. A guess counts only
// if it equals the draw before it, so drafting cannot change the output.
//
// A guided request takes its turn without knowing whether its mask will come in time for the head.
// If not, it drops the draw, and is blocked with its last token computed.
class GenerationTask final : public Task {
 public:
  // `fresh_seed` serves if the request has none.
  GenerationTask(const CheckedPrompt& prompt, const GenerationRequest& request, std::size_t index,
                 std::uint64_t fresh_seed, std::shared_ptr<Outbox> outbox);

  // Under the loop's mutex.
  bool is_far_ahead() const;
  Generation take_unread() noexcept;
  void guide(TokenMask mask);

 private:
  void add_probe(const Sequence& sequence, std::size_t index, Batch& batch) override;
  void amend_probes(Sequence& sequence, Batch& batch) override;
  void take_probe(Sequence& sequence, std::size_t index, std::span<const Reduced> answers) override;
  std::size_t draft(Sequence& sequence, std::size_t limit) override;
  void stop_drafting() override { drafter_.reset(); }
  std::size_t settle(Sequence& sequence, PrefixTree& tree) noexcept override;
  bool publish(const Outcome& outcome) override;

  // The output as it was when the sequence had this length.
  std::span<const Token> output(const Sequence& sequence, std::size_t length) const;
  // What the penalty and the bans see of the prefix and prompt.
  std::span<const Token> counted(const Sequence& sequence);

  Decoder decoder_;
  // The sequence has private ids where a prefix's states were imported, so its tokens come from
  // here.
  std::shared_ptr<const PrefixIds> prefix_ids_;
  std::size_t prompt_length_;  // With the prefix.
  std::size_t penalty_start_;
  // These two take memory only from the request's first draw to its end.
  std::optional<std::vector<Token>> counted_;
  std::vector<std::vector<Token>> banned_;  // By probe.

  std::optional<Drafter> drafter_;
  std::size_t sure_;  // How many tokens of the sequence are not guesses.
  std::size_t guessed_ = 0;
  std::size_t accepted_ = 0;
  bool is_off_the_guess_ = false;  // The step's remaining answers follow a wrong token.
  std::optional<FinishReason> ending_;

  std::optional<MaskSlot> masks_;  // Set if the request is guided.
  std::size_t head_row_ = 0;       // Its last in this step's batch.
  bool in_parts_;

  std::shared_ptr<Outbox> outbox_;
  Generation fresh_;   // What it has drawn since the last publish().
  Generation unread_;  // Guarded by the loop's mutex, as is the next.
  bool is_in_outbox_ = false;
};

}  // namespace kvfork
