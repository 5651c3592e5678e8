// A tiny model, and ways to compare a request with the same request alone on a cold engine.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include "base/page.h"
#include "kvfork/kvfork.h"
#include "support/tiny_model.h"

namespace kvfork::testing {

inline GenerationRequest continuing(Prompt prompt, std::size_t new_tokens) {
  return {.prompt = std::move(prompt),
          .max_new_tokens = new_tokens,
          .ignore_eos = true,
          .sampling = {.temperature = 1, .seed = 1}};
}

// It cannot end unless it is read.
inline GenerationRequest long_request(Prompt prompt = {{1, 2, 3}}) {
  return continuing(std::move(prompt), 700);
}

inline std::vector<Generation> drain(GenerationStream& stream, std::size_t count) {
  std::vector<Generation> outputs(count);
  while (!stream.done()) {
    for (Generation& part : stream.poll(std::chrono::seconds(1))) {
      part.tokens = joined(outputs[part.row].tokens, part.tokens);
      part.logprobs.insert(part.logprobs.begin(), outputs[part.row].logprobs.begin(),
                           outputs[part.row].logprobs.end());
      outputs[part.row] = part;
    }
  }
  return outputs;
}

inline std::function<void()> rethrowing(const std::exception_ptr& error) {
  return [error] {
    if (error) std::rethrow_exception(error);
  };
}

class EngineTest : public ::testing::Test {
 protected:
  Model load(ModelOptions options = {}) const {
    tiny.write(folder / "model");
    options.threads = 2;
    return Model(folder / "model", options);
  }

  Model load_with_pages(std::size_t pages, ModelOptions options = {}) const {
    Model roomy = load();
    options.memory = pages * page_bytes(roomy);
    return load(options);
  }

  void expect_as_alone(const Generation& output, GenerationRequest request) const {
    request.draft = false;
    const Generation alone = load().generate({request})[0];
    EXPECT_EQ(output.tokens, alone.tokens);
    EXPECT_EQ(output.logprobs, alone.logprobs);
    EXPECT_EQ(output.finish_reason, alone.finish_reason);
  }

  void expect_usable(Model& model) const {
    EXPECT_EQ(model.stats().held_kv_bytes, 0U);
    const GenerationRequest request = continuing({{1, 2, 3}}, 5);
    expect_as_alone(model.generate({request})[0], request);
  }

  TinyModel tiny = TinyModel::llama();
  TempFolder folder;
};

}  // namespace kvfork::testing
