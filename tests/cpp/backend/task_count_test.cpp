// One decoding row must give a large machine enough tasks. They are counted, not timed.
#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "base/arithmetic.h"
#include "kernels/dispatch.h"

namespace kvfork {
namespace {

constexpr std::size_t kThreads = 32;

class Zeros final : public TensorSource {
 public:
  Zeros(std::size_t outputs, std::size_t inputs) : shape_{outputs, inputs} {}

  const std::string& name() const override { return name_; }
  Element element() const override { return Element::kBFloat16; }
  const std::vector<std::size_t>& shape() const override { return shape_; }
  void read_rows(std::size_t /*first*/, std::size_t count, void* out) const override {
    std::memset(out, 0, count * columns() * size_of(element()));
  }

 private:
  std::string name_ = "zeros";
  std::vector<std::size_t> shape_;
};

struct Sizes {
  std::size_t width;
  std::size_t heads;
  std::size_t kv_heads;
  std::size_t mlp_width;
  Output activation;
  std::size_t vocabulary;
  std::size_t positions;
};

// Runs one layer and the head, for the row at the last position.
void expect_enough_tasks(const Sizes& model, const char* dtype) {
  Profile profile;
  profile.enable();
  const auto backend = make_cpu_backend(kernels::selected(), *formats_of(dtype), kThreads, profile);
  const auto pack = [&](std::size_t outputs, std::size_t inputs, Output output = Output::kPlain) {
    MatrixSource source{.output = output};
    source.parts.assign(output == Output::kSwiGlu ? 2 : 1,
                        std::make_shared<Zeros>(outputs, inputs));
    return backend->pack(source);
  };
  const std::size_t head_dim = model.width / model.heads;
  const auto embeddings = pack(model.vocabulary, model.width);
  const auto qkv = pack((model.heads + 2 * model.kv_heads) * head_dim, model.width);
  const auto attention_out = pack(model.width, model.width, Output::kResidual);
  const auto up = pack(model.mlp_width, model.width, model.activation);
  const auto down = pack(model.width, model.mlp_width, Output::kResidual);

  std::vector<PageId> pages(ceil_div(model.positions, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  backend->open_pages({1, model.kv_heads, head_dim, model.width, backend->formats().state},
                      pages.size());
  const Batch batch{.inputs = {Token{0}},
                    .chunks = {{.position = model.positions - 1, .count = 1, .pages = pages}},
                    .head_rows = {{.hidden = HeadRow::InBatch{0}}}};
  const auto residual = backend->make_activations();
  const auto wide = backend->make_activations();
  const auto attended = backend->make_activations();
  const auto norm = backend->make_norm(std::vector<float>(model.width, 1), {}, 1e-5F);
  backend->begin(batch);
  backend->embed(*embeddings, nullptr, *residual);
  profile.take_most_tasks();

  backend->project(*residual, norm.get(), *qkv, *wide);
  EXPECT_GE(profile.take_most_tasks(), kThreads) << "queries, keys and values";
  backend->attend(*wide, {.heads = model.heads}, *attended);
  EXPECT_GE(profile.take_most_tasks(), kThreads) << "attention";
  backend->project(*attended, nullptr, *attention_out, *residual);
  EXPECT_GE(profile.take_most_tasks(), kThreads) << "attention's output";
  backend->project(*residual, norm.get(), *up, *wide);
  EXPECT_GE(profile.take_most_tasks(), kThreads) << "the MLP's first product";
  backend->project(*wide, nullptr, *down, *residual);
  EXPECT_GE(profile.take_most_tasks(), kThreads) << "the MLP's second product";

  backend->finish(*residual, *norm);
  EXPECT_EQ(profile.take_most_tasks(), 1U) << "a row's norm is too little work to share";
  backend->head(*embeddings, batch.head_rows);
  EXPECT_GE(profile.take_most_tasks(), kThreads) << "the head";
  EXPECT_EQ(profile.last_tasks(), kThreads) << "the sum over its logits";
}

TEST(TaskCounts, OneRowOfLlama1BFeedsThirtyTwoThreads) {
  expect_enough_tasks({2048, 32, 8, 8192, Output::kSwiGlu, 128'256, 5000}, "int8");
}

TEST(TaskCounts, OneRowOfGpt2FeedsThirtyTwoThreads) {
  for (const char* dtype : {"float32", "bfloat16", "int8"}) {
    expect_enough_tasks({768, 12, 12, 3072, Output::kGeluTanh, 50'257, 1000}, dtype);
  }
}

}  // namespace
}  // namespace kvfork
