#include "backend/trial.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "sampler/keyed_random.h"

namespace kvfork {
namespace {

constexpr std::size_t kWidth = 44;
constexpr std::size_t kVocabulary = 601;
constexpr std::size_t kPages = 20;

class RandomTensor final : public TensorSource {
 public:
  // Its numbers are finite in every format, and lie within 1/16 of zero.
  RandomTensor(Element element, std::vector<std::size_t> shape, KeyedRandom& random)
      : element_(element), shape_(std::move(shape)) {
    std::vector<std::uint16_t> halves(rows() * columns());
    for (std::uint16_t& half : halves) {
      half = (static_cast<std::uint16_t>(random.uniform() * 0x1p16) & 0x87FFU) | 0x2400U;
    }
    bytes_.resize(halves.size() * size_of(element));
    convert(halves.data(), Element::kFloat16, bytes_.data(), element, halves.size());
  }

  const std::string& name() const override { return name_; }
  Element element() const override { return element_; }
  const std::vector<std::size_t>& shape() const override { return shape_; }
  void read_rows(std::size_t first, std::size_t count, void* out) const override {
    std::memcpy(out, &bytes_[first * row_bytes()], count * row_bytes());
  }

 private:
  std::string name_ = "of the self-check";
  Element element_;
  std::vector<std::size_t> shape_;
  std::vector<std::byte> bytes_;
};

// One backend with one layer of one key head, and makers of what it computes on.
class Trial {
 public:
  Trial(const BackendFactory& open, std::size_t head_dim, Element weights)
      : backend_(open()),
        shape_{1, 1, head_dim, kWidth, backend_->formats().state},
        weights_(weights),
        table_(matrix(kVocabulary, kWidth, {.is_head = true})),
        rms_norm_(backend_->make_norm(floats(kWidth, 4), {}, 1e-5F)),
        // Its large epsilon lets an error of scale through.
        final_norm_(backend_->make_norm(floats(kWidth, 4), floats(kWidth, 0.1F), 1)) {
    backend_->open_pages(shape_, kPages);
    std::iota(pages_.begin(), pages_.end(), 0);
  }

  // Few, some and many rows, for each size of tile. The inside is wider than any tile's look-ahead.
  void products(std::vector<Reading>& readings) {
    constexpr std::size_t kInside = 530;
    MatrixSource gated = {.parts = {tensor(kInside, kWidth)}, .output = Output::kSwiGlu};
    const auto up = matrix(kInside, kWidth, std::move(gated));
    const auto down =
        matrix(kInside, kWidth,
               {.transposed = true, .bias = floats(kWidth, 0.1F), .output = Output::kResidual});
    const auto smooth = matrix(kWidth, kWidth, {.output = Output::kGeluTanh});
    const auto exact = matrix(kWidth, kWidth, {.output = Output::kGeluErf});
    const std::vector<float> vector = floats(kWidth, 0.1F);

    std::vector<float> fewer;
    for (const std::size_t rows : {3, 20, 67}) {
      Batch batch;
      std::vector<float> hidden(rows * kWidth);
      for (std::size_t row = 0; row < rows; ++row) {
        add(batch, {.count = 1, .transient_hidden = &hidden[row * kWidth]}, row);
      }
      batch.inputs[1] = vector.data();
      step(batch, [&] {
        backend_->project(*residual_, rms_norm_.get(), *up, *wide_);
        backend_->project(*wide_, nullptr, *down, *residual_);
        backend_->project(*residual_, rms_norm_.get(), *smooth, *wide_);
        backend_->project(*wide_, rms_norm_.get(), *exact, *residual_);
      });
      readings.push_back(
          {concat("products of ", rows, " rows with ", name_of(weights_), " weights"), hidden,
           std::exchange(fewer, hidden)});
    }
  }

  // What some families have between and after their products.
  void other_blocks(std::vector<Reading>& readings) {
    const auto gated = matrix(2 * kWidth, kWidth, {.output = Output::kGeGlu});
    const auto relu = matrix(kWidth, kWidth, {.output = Output::kRelu});
    const auto capped = matrix(kWidth, kWidth, {.output = Output::kCapped, .scale = 3, .limit = 1});
    const auto narrow_norm = backend_->make_norm(floats(kWidth / 2, 4), {}, 1e-5F);
    Extensions& extensions = backend_->extensions();
    Batch batch;
    std::vector<float> hidden(kWidth);
    add(batch, {.count = 2, .transient_hidden = hidden.data()}, 0);
    step(batch, [&] {
      backend_->project(*residual_, rms_norm_.get(), *gated, *wide_);
      extensions.normalise({*wide_}, *narrow_norm, /*group=*/0);
      backend_->project(*wide_, nullptr, *relu, *attended_);
      backend_->project(*attended_, nullptr, *capped, *wide_);
      extensions.combine(Combination::kAdd, {*residual_}, {*wide_}, 0.5F);
    });
    readings.push_back({"gates, caps and norms between products", hidden});
  }

  // After a prefix of several segments: a chunk, a fork of it, and a transient copy of its end.
  void attention(std::vector<Reading>& readings) {
    constexpr std::size_t kPrefix = 530;
    constexpr std::size_t kHeads = 4;
    constexpr std::size_t kRows = 19;
    constexpr std::size_t kTransientRows = 7;
    const std::size_t head_dim = shape_.common_layer().head_dim;
    import_prefix(kPrefix);
    const auto qkv = matrix((kHeads + 2) * head_dim, kWidth, {});
    const auto out = matrix(kWidth, kHeads * head_dim, {});
    const Attention attention = {.heads = kHeads,
                                 .scale = 2 / std::sqrt(static_cast<float>(head_dim)),
                                 .window = 100,
                                 // The widest heads are rotated only in part.
                                 .frequencies = std::make_shared<std::vector<float>>(
                                     floats(std::min<std::size_t>(head_dim / 2, 40), 1)),
                                 .query_norm = backend_->make_norm(floats(head_dim, 2), {}, 1e-5F),
                                 .key_norm = backend_->make_norm(floats(head_dim, 2), {}, 1e-5F),
                                 .rope_scale = 1.125F,
                                 .cap = head_dim > kCommonHeadDim ? 4.0F : 0.0F};

    constexpr std::size_t kLastPage = (kPrefix + kRows) / kPageTokens;
    std::vector<PageId> forked(pages_.begin(), pages_.begin() + kLastPage + 1);
    const PageCopy copy = {kLastPage, kLastPage + 1};
    forked.back() = copy.to;
    std::vector<float> transient(kWidth);
    Batch batch;
    add(batch, {.position = kPrefix, .count = kRows, .pages = pages_}, 0);
    add(batch, {.position = kPrefix + kRows - 2, .count = 2, .pages = forked, .copy = copy}, 50);
    add(batch,
        {.position = kPrefix + kRows - kTransientRows,
         .count = kTransientRows,
         .pages = pages_,
         .transient_hidden = transient.data()},
        kRows - kTransientRows);
    step(batch, [&] {
      backend_->project(*residual_, rms_norm_.get(), *qkv, *wide_);
      backend_->attend(*wide_, attention, *attended_);
      backend_->project(*attended_, nullptr, *out, *residual_);
    });

    constexpr std::size_t kSlots = (kPrefix + kRows) % kPageTokens;
    TokenStates states;
    states.resize(shape_, 1 + 2 * kSlots);
    backend_->export_states(copy.from, kSlots - 1, 1, states, 0);
    backend_->export_states(copy.from, 0, kSlots, states, 1);
    backend_->export_states(copy.to, 0, kSlots, states, 1 + kSlots);
    readings.push_back({concat("attention with heads of ", head_dim), states.hidden, transient});
    std::vector<float> keys(states.tokens * head_dim);
    convert(states.keys.data(), shape_.element, keys.data(), Element::kFloat32, keys.size());
    readings.push_back({concat("keys with heads of ", head_dim), keys});
  }

  void head(std::vector<Reading>& readings) {
    const std::vector<float> hidden = floats(kWidth, 16);
    const std::vector<Token> some = {3, 77, 600};
    const Sampling sampling = {.logit_bias = {{5, 2.0F}},
                               .repetition_penalty = 1.5F,
                               .temperature = 0.8F,
                               .top_k = 40,
                               .top_p = 0.7};
    std::vector<HeadRow> rows;
    for (std::uint64_t key = 0; key < 3; ++key) {
      const Draw draw = {.sampling = &sampling, .prompt = some, .banned = some, .key = key};
      rows.push_back({hidden.data(),
                      {.draw = draw, .top = 5, .chosen = some, .mass_of = some, .entropy = true}});
    }
    const std::vector<Reduced> answers = backend_->head(*table_, rows);
    const Reduced& first = answers.front();

    std::vector<float> selected(some.size());
    const HeadRow all = {hidden.data(), {.all_logits = selected}};
    backend_->head(*backend_->select(*table_, some), {&all, 1});
    readings.push_back({"logits", first.chosen_logits, selected});
    readings.push_back(
        {"sums over the vocabulary", {first.normaliser.logprob(0), first.log_mass, first.entropy}});
    // Each id is a reading of its own, with a size that does not hide a wrong one.
    const auto read_token = [&](const char* what, TokenLogprob token) {
      Reading reading = {what, std::vector<float>(kVocabulary)};
      reading.numbers[static_cast<std::size_t>(token.token) % kVocabulary] = token.logprob;
      readings.push_back(std::move(reading));
    };
    for (const Reduced& answer : answers) read_token("a drawn token", answer.drawn);
    for (const TokenLogprob& token : first.top) read_token("the likeliest tokens", token);
  }

 private:
  // Between -limit and limit.
  std::vector<float> floats(std::size_t count, float limit) {
    std::vector<float> values(count);
    for (float& value : values) value = limit * static_cast<float>(2 * random_.uniform() - 1);
    return values;
  }

  std::shared_ptr<const TensorSource> tensor(std::size_t rows, std::size_t columns) {
    return std::make_shared<RandomTensor>(weights_, std::vector{rows, columns}, random_);
  }

  // `source`, with one more part.
  std::unique_ptr<const Matrix> matrix(std::size_t rows, std::size_t columns, MatrixSource source) {
    source.parts.push_back(tensor(rows, columns));
    return backend_->pack(source);
  }

  void import_prefix(std::size_t tokens) {
    for (std::size_t position = 0; position < tokens; position += kPageTokens) {
      TokenStates states;
      states.resize(shape_, std::min(kPageTokens, tokens - position));
      for (std::vector<std::byte>* stored : {&states.keys, &states.values}) {
        const std::vector<float> values = floats(states.tokens * shape_.common_layer().head_dim, 2);
        convert(values.data(), Element::kFloat32, stored->data(), shape_.element, values.size());
      }
      backend_->import_states(states, pages_[position / kPageTokens], 0);
    }
  }

  // The chunk's tokens count up from `first_token`.
  static void add(Batch& batch, Chunk chunk, std::size_t first_token) {
    chunk.row = batch.rows();
    batch.chunks.push_back(chunk);
    for (std::size_t i = 0; i < chunk.count; ++i) {
      batch.inputs.emplace_back(static_cast<Token>(first_token + i));
    }
  }

  void step(const Batch& batch, const std::function<void()>& layer) {
    backend_->begin(batch);
    backend_->embed(*table_, table_.get(), *residual_);
    layer();
    backend_->finish(*residual_, *final_norm_);
    backend_->failed_chunks();  // Numbers that fail will differ too.
  }

  KeyedRandom random_{0, 0};
  std::unique_ptr<Backend> backend_;
  StateShape shape_;
  Element weights_;
  std::unique_ptr<const Matrix> table_;
  std::unique_ptr<const Norm> rms_norm_;
  std::unique_ptr<const Norm> final_norm_;
  std::unique_ptr<Activations> residual_ = backend_->make_activations();
  std::unique_ptr<Activations> wide_ = backend_->make_activations();
  std::unique_ptr<Activations> attended_ = backend_->make_activations();
  std::array<PageId, kPages> pages_{};
};

}  // namespace

std::vector<Reading> run_trials(const BackendFactory& open) {
  constexpr std::array<std::pair<std::size_t, Element>, 3> kKinds = {
      {{20, Element::kFloat32}, {72, Element::kFloat16}, {136, Element::kBFloat16}}};
  std::vector<Reading> readings;
  for (const auto& [head_dim, weights] : kKinds) {
    Trial trial(open, head_dim, weights);
    trial.products(readings);
    trial.attention(readings);
    if (weights != Element::kFloat32) continue;
    trial.head(readings);
    trial.other_blocks(readings);
  }
  Trial(open, kCommonHeadDim + 8, Element::kBFloat16).attention(readings);
  return readings;
}

}  // namespace kvfork
