#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvfork/branches.h"
#include "kvfork/generation.h"
#include "kvfork/hidden.h"
#include "kvfork/pending.h"
#include "kvfork/prefix.h"
#include "kvfork/scoring.h"
#include "kvfork/types.h"

namespace kvfork {

struct ModelOptions {
  // "float32", "bfloat16", "int8", or "auto", which follows the checkpoint and never quantises.
  // On quantised weights it chooses only the arithmetic, and "auto" rounds activations to 8 bits.
  std::string dtype = "auto";
  // "cpu", "cuda", "cuda:1", or "auto": the first GPU that can run the model, or else "cpu".
  std::string device = "auto";
  // Unset: the cores that this process may use.
  std::optional<std::size_t> threads;
  // The budget for cached keys, values, hidden states and snapshots, in bytes, taken as needed.
  // Unset: half of what the machine or container has left after the weights.
  std::optional<std::size_t> memory;
  // A folder where prefix() keeps its work between runs, and the cap on its bytes.
  std::optional<std::filesystem::path> store;
  std::uint64_t store_limit = 20'000'000'000;
  // The folder of a PEFT LoRA adapter, merged at load. Unset: one in the model's own folder.
  std::optional<std::filesystem::path> adapter;
  // What saved prefixes call this model. Unset: the name of its folder or file.
  std::optional<std::string> name;
  // End tokens beside those of the model's configs, such as its tokenizer's. Ids outside the
  // vocabulary are left out.
  std::vector<Token> extra_end_tokens;
  // The most positions that a row may have. Unset: the model's own. With LongRoPE that is the short
  // context, and a longer one changes the numbers at every position.
  std::optional<std::size_t> context_length;
};

struct ModelInfo {
  std::string architecture;
  std::string dtype;
  std::string device;
  std::string isa;
  std::size_t threads = 0;
  // Covers every weight, the settings that change the numbers, and the tokenizer.
  std::string fingerprint;

  std::size_t context_length = 0;
  std::size_t vocab_size = 0;
  std::size_t hidden_size = 0;
  std::size_t layers = 0;
  std::size_t kv_heads = 0;
  std::size_t head_dim = 0;
  std::vector<Token> end_tokens;
  GenerationRules rules;

  std::size_t weight_bytes = 0;
  std::size_t memory_budget = 0;
  // How many positions a token sees in the layers that slide. 0 if none does.
  std::size_t sliding_window = 0;
  // Such as "fma-3". Models that agree in this, the fingerprint and the dtype give the same bits.
  std::string numerics;
  std::size_t longest_context = 0;  // That ModelOptions::context_length may ask for.
  // What one snapshot of a hybrid's recurrent state takes of the budget, and the tokens between
  // those that are always kept. Both are 0 in other models.
  std::size_t snapshot_bytes = 0;
  std::size_t snapshot_interval = 0;
  // How the matrices are kept, the commonest format first, as in "Q4_K, Q6_K".
  std::string weights;
  // The width between layers. Only OPT's may differ from hidden_size.
  std::size_t residual_size = 0;
  bool has_head = true;  // Without one, a model gives only hidden states.
};

struct Stats {
  std::uint64_t computed_tokens = 0;  // Tokens that went through the layers.
  std::uint64_t cached_tokens = 0;    // Prompt tokens that did not have to.
  // Guesses that were checked, and those that were right. Wrong ones are not in computed_tokens.
  std::uint64_t drafted_tokens = 0;
  std::uint64_t accepted_tokens = 0;
  std::size_t kv_bytes = 0;       // The cache's pages in use.
  std::size_t held_kv_bytes = 0;  // Those that eviction cannot free.
};

// A language model and its cache. Any number of threads may call it, and their rows share steps. A
// row's results depend on that row alone, to the bit.
class Model {
 public:
  // Loads a folder as transformers' save_pretrained writes it, or a GGUF file. The watcher counts
  // bytes.
  explicit Model(const std::filesystem::path& path, const ModelOptions& options = {},
                 const Watcher& watcher = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  // A view with a cache and stored files of its own, so that nothing computed under one name is
  // reused under another, or by the model itself. Its prefixes are refused elsewhere. Everything
  // else is the one model's, stats(), clear_cache() and close() too. The model stays open while a
  // view lives. `name` is not empty, and means the same on any view.
  Model partition(const std::string& name) const;

  // Computes a prompt, or finds it in the cache or the store, and holds it.
  Prefix prefix(const Prompt& prompt, std::string annotation = {}, const Watcher& watcher = {});
  // The same for input vectors, [n, hidden_size].
  Prefix prefix_from_embeddings(std::span<const float> embeddings,
                                const std::optional<Prefix>& after = {},
                                std::string annotation = {}, const Watcher& watcher = {});
  // Holds `length` positions computed elsewhere. `tokens` is empty, or says what they were.
  Prefix import_prefix(std::span<const LayerKeysValues> layers, std::size_t length,
                       std::vector<Token> tokens = {}, std::string annotation = {},
                       const Watcher& watcher = {});
  // Holds the virtual tokens of a PEFT prefix-tuning or prompt-tuning adapter.
  Prefix load_learned_prefix(const std::filesystem::path& folder, std::string annotation = {},
                             const Watcher& watcher = {});
  // Holds what Prefix::save wrote.
  Prefix load_prefix(const std::filesystem::path& file, const Watcher& watcher = {});

  // Throws what start() would throw for this row.
  void check(const GenerationRequest& request) const;
  // Checks every row, then starts them all.
  GenerationStream start(const std::vector<GenerationRequest>& requests);
  // Runs the rows to their ends. Throws the first row's error, if one fails.
  std::vector<Generation> generate(const std::vector<GenerationRequest>& requests,
                                   const Watcher& watcher = {});

  // Checks every row, then searches. Beams share the cache as far as they agree.
  void check(const BeamRequest& request) const;
  std::vector<Beams> beam_search(const std::vector<BeamRequest>& requests,
                                 const Watcher& watcher = {});

  // Throws what score() would throw for this row.
  void check(const ScoreRequest& request) const;
  // Checks every row, then scores them all. A row that fails later carries its error. Text that is
  // cached runs no layer again.
  std::vector<Score> score(const std::vector<ScoreRequest>& requests, const Watcher& watcher = {});

  // The same for hidden states.
  void check(const HiddenRequest& request) const;
  std::vector<Hidden> hidden(const std::vector<HiddenRequest>& requests,
                             const Watcher& watcher = {});

  // Tries every candidate at its position of the text, which is computed once.
  Branches branch(const Prompt& text, std::vector<Candidate> candidates,
                  const Watcher& watcher = {});
  // The candidates are the `count` likeliest tokens after each of the text's, the likeliest first,
  // among the ascending ids of `among` if that is set.
  Branches branch(const Prompt& text, std::size_t count, TokenSet among = nullptr,
                  const Watcher& watcher = {});

  // The calls above, for an event loop: each returns as soon as it has started.
  Pending<Prefix> start_prefix(const Prompt& prompt, std::string annotation = {});
  Pending<Prefix> start_prefix_from_embeddings(std::span<const float> embeddings,
                                               const std::optional<Prefix>& after = {},
                                               std::string annotation = {});
  Pending<Prefix> start_load_prefix(const std::filesystem::path& file);
  Pending<std::vector<Beams>> start_beam_search(const std::vector<BeamRequest>& requests);
  Pending<std::vector<Score>> start_score(const std::vector<ScoreRequest>& requests);
  Pending<std::vector<Hidden>> start_hidden(const std::vector<HiddenRequest>& requests);
  Pending<Branches> start_branch(const Prompt& text, std::vector<Candidate> candidates);
  // The first pass finds the candidates, and its get() starts the second.
  Pending<Pending<Branches>> start_branch(const Prompt& text, std::size_t count,
                                          TokenSet among = nullptr);
  // A byte is written to this non-blocking pipe whenever a Pending or a stream may have become
  // ready, or made progress. Remove it as often as it was added, before closing either end.
  void add_listener(int descriptor);
  void remove_listener(int descriptor);

  const ModelInfo& info() const;
  // Reflects every release and cancellation made before it, so it may wait for a step to end.
  Stats stats() const;
  // Drops everything that no prefix holds and no row is using.
  void clear_cache();
  // Returns, and forgets, the troubles that cost time but no result, such as a store that cannot
  // be written.
  std::vector<std::string> take_warnings();
  // Fails the rows in flight and frees the weights and the cache. Later calls throw.
  void close();

 private:
  struct State;
  explicit Model(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

// Throws what loading would throw for a GGUF file's header, or for a folder's config.json, and
// needs no other file.
void check_config(const std::filesystem::path& path);
// The keys of a GGUF file under "tokenizer.", without that start, and its "architecture": a JSON
// object, for a library that turns text into ids.
std::string gguf_tokenizer(const std::filesystem::path& file);

// The code paths that this processor can run, the fastest first.
std::vector<std::string> supported_isas();
// The one that a model would take now: KVFORK_ISA's, or else the fastest.
std::string default_isa();
std::size_t default_threads();
// How many more bytes this process can take now, within its container's limit.
std::size_t free_memory();
const char* version();

}  // namespace kvfork
