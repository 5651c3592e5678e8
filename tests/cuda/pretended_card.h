#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "kvfork/kvfork.h"
#include "stand_in/controls.h"
#include "support/temp_folder.h"
#include "support/tiny_model.h"

namespace kvfork::testing {

// A tiny model's folder, and the stand-in's default machine. No test may leak on the card.
class PretendedCard : public ::testing::Test {
 protected:
  void SetUp() override {
    stand_in::configure({});
    TinyModel::llama().write(folder_.path());
  }
  void TearDown() override { EXPECT_EQ(stand_in::holdings(), stand_in::Holdings{}); }

  Model load(const std::string& device, const std::string& dtype = "bfloat16") const {
    return Model(folder_.path(), {.dtype = dtype, .device = device, .threads = 1});
  }

  // A passed self-check is remembered for the process, by the card's index. This makes a machine
  // whose one usable card has an index that no test has used, and returns its name.
  static std::string install_new_card(stand_in::Fault fault = stand_in::Fault::kNone) {
    static std::size_t index = 1;
    stand_in::Machine machine{.fault = fault};
    machine.cards.insert(machine.cards.begin(), ++index, stand_in::Card{.major = 7});
    stand_in::configure(machine);
    return concat("cuda:", index);
  }

  static GenerationRequest request(std::size_t prompt_tokens, std::size_t new_tokens) {
    return {.prompt = {.tokens = random_tokens(prompt_tokens, 1)},
            .max_new_tokens = new_tokens,
            .ignore_eos = true,
            .draft = false};
  }

  // Equal log-probabilities stand for equal bits.
  static std::vector<float> answer(Model& model) {
    return model.generate({request(3, 2)}).front().logprobs;
  }

  template <typename Thrown, typename... Parts>
  static auto throws_saying(const Parts&... parts) {
    return ::testing::ThrowsMessage<Thrown>(::testing::AllOf(::testing::HasSubstr(parts)...));
  }

 private:
  TempFolder folder_;
};

}  // namespace kvfork::testing
