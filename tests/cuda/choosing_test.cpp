// Which device a model gets, and what it is told when it cannot have the one that it asked for.
#include <cuda_runtime.h>

#include "engine/load/devices.h"
#include "kvfork/device.h"
#include "pretended_card.h"
#include "support/gguf_writer.h"
#include "support/tiny_families.h"

namespace kvfork::testing {
namespace {

using stand_in::Card;
using stand_in::configure;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Choosing : public PretendedCard {
 protected:
  // "cuda" raises, the list of devices gives the same cause, and "auto" is the CPU with no fuss.
  void expect_no_gpu(const std::string& cause, const std::string& way_out) {
    EXPECT_THAT([&] { load("cuda"); }, throws_saying<InputError>(cause, way_out, "device to cpu"));
    EXPECT_THAT(devices().back().problem, HasSubstr(cause));
    Model model = load("auto");
    EXPECT_EQ(model.info().device, "cpu");
    EXPECT_THAT(model.take_warnings(), IsEmpty());
  }

  void expect_auto_to_warn(const std::string& card, const std::string& cause) {
    Model model = load("auto");
    EXPECT_EQ(model.info().device, "cpu");
    EXPECT_THAT(model.take_warnings(), ElementsAre(AllOf(HasSubstr(card), HasSubstr(cause))));
  }
};

TEST_F(Choosing, AutoTakesACard) {
  Model model = load("auto");
  EXPECT_EQ(model.info().device, "cuda:0");
  EXPECT_THAT(model.take_warnings(), IsEmpty());
}

TEST_F(Choosing, NoDriver) {
  configure({.driver_version = 0});
  expect_no_gpu("No NVIDIA driver", "Install");
}

TEST_F(Choosing, AnOldDriver) {
  configure({.driver_version = 12040});
  EXPECT_THAT([&] { load("cuda"); },
              throws_saying<InputError>("supports CUDA 12.4", "Update the driver"));
  EXPECT_THAT(devices().back().problem, HasSubstr("supports CUDA 12.4"));
  expect_auto_to_warn("Update the driver", "CUDACXX naming the nvcc of CUDA 12");
  EXPECT_THAT(load("cpu").take_warnings(), IsEmpty());

  configure({.driver_version = 11080});  // No build would help.
  expect_auto_to_warn("supports CUDA 11.8", "Update the driver. The model runs on the processor.");
}

TEST_F(Choosing, NoCard) {
  configure({.cards = {}});
  expect_no_gpu("no card", "CUDA_VISIBLE_DEVICES");
}

TEST_F(Choosing, AnOldCard) {
  configure({.cards = {{.name = "Tesla T4", .major = 7, .minor = 5}}});
  expect_no_gpu("Tesla T4 is too old", "8.0");
}

TEST_F(Choosing, AWrongIndex) {
  configure({.cards = {Card{}, Card{}}});
  EXPECT_THAT([&] { load("cuda:2"); }, throws_saying<InputError>("no card 2", "0 to 1"));
  for (const char* name : {"cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999999999999", "gpu"}) {
    EXPECT_THAT([&] { load(name); }, throws_saying<InputError>(name, "as in cuda:1"));
  }
}

TEST_F(Choosing, WhatTheBackendLacksIsNamed) {
  EXPECT_THAT([&] { load("cuda", "int8"); }, throws_saying<InputError>("int8", "device to cpu"));
  Model model = load("auto", "int8");
  EXPECT_EQ(model.info().device, "cpu");
  EXPECT_THAT(model.take_warnings(), ElementsAre(AllOf(HasSubstr("cuda:0"), HasSubstr("int8"))));
}

TEST_F(Choosing, ExpertsRecurrentLayersAndQuantisedWeightsAreRefusedByName) {
  const TempFolder folder;
  TinyFamily::gpt_oss().write(folder / "mixtures of experts");
  TinyFamily::lfm2().write(folder / "recurrent layers");
  write_file(folder / "quantised weights", GgufWriter::llama().bytes());
  for (const char* lacking : {"mixtures of experts", "recurrent layers", "quantised weights"}) {
    const std::string cause = concat("lacks ", lacking);
    EXPECT_THAT([&] { Model(folder / lacking, {.device = "cuda"}); },
                throws_saying<InputError>(cause, "device to cpu"));
    Model model(folder / lacking, {.device = "auto"});
    EXPECT_EQ(model.info().device, "cpu");
    EXPECT_THAT(model.take_warnings(), ElementsAre(HasSubstr(cause)));
  }
}

TEST_F(Choosing, TablesThatTheProcessorLeavesOnDiskMustFitACard) {
  Profile profile;
  DeviceRequest request = {.device = "auto", .weight_bytes = 1000, .table_bytes = Card().memory};
  EXPECT_THAT(choose_device(request, profile).warning, HasSubstr("weights take"));
  request.device = "cuda";
  EXPECT_THROW(choose_device(request, profile), OutOfMemory);
}

TEST_F(Choosing, AModelThatDoesNotFit) {
  load("cuda");  // The self-check would not fit either.
  configure({.cards = {{.memory = 20'000}}});
  EXPECT_THAT([&] { load("cuda"); }, throws_saying<OutOfMemory>("weights take", "smaller model"));
  expect_auto_to_warn("cuda:0", "weights take");
}

TEST_F(Choosing, AWrongMatrixInstructionFailsTheSelfCheck) {
  const std::string card = install_new_card(stand_in::Fault::kMatrixProduct);
  EXPECT_THAT([&] { load(card); }, throws_saying<InputError>("self-check", "device to cpu"));
  expect_auto_to_warn(card, "self-check");
}

TEST_F(Choosing, AWrongShuffleFailsTheSelfCheck) {
  const std::string card = install_new_card(stand_in::Fault::kShuffle);
  EXPECT_THAT([&] { load(card, "float32"); }, throws_saying<InputError>("self-check", "report"));
}

TEST_F(Choosing, ACallThatFailsInTheSelfCheckCostsOnlyAWarning) {
  const std::string card = install_new_card();
  stand_in::fail_call(200);
  Model model = load("auto");
  ASSERT_THAT(stand_in::take_counts().failed_call, ::testing::Not(IsEmpty()));
  // A call that only tidies up may fail unnoticed.
  EXPECT_EQ(model.info().device, model.take_warnings().empty() ? card : "cpu");
  EXPECT_THAT(answer(model), ::testing::SizeIs(2));
}

TEST_F(Choosing, TwoCardsGiveTheSameBitsAndLeaveTheCallersCardCurrent) {
  configure({.cards = {Card{}, Card{.multiprocessors = 108}, Card{}}});
  ASSERT_EQ(cudaSetDevice(2), cudaSuccess);
  Model first = load("cuda:0");
  Model second = load("cuda:1");
  EXPECT_EQ(second.info().device, "cuda:1");
  EXPECT_EQ(answer(first), answer(second));
  int current = -1;
  ASSERT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, 2);
}

TEST_F(Choosing, NoOtherCardIsStarted) {
  configure({.cards = {Card{}, Card{}}});
  load("cpu");
  EXPECT_EQ(stand_in::take_counts().calls, 0);
  {
    Model model = load("cuda:1");
    keys_values_of(model.prefix({.tokens = {1, 2}}), model.info());
    answer(model);
    model.clear_cache();
  }
  EXPECT_THAT(stand_in::take_counts().started_cards, ElementsAre(1));
}

}  // namespace
}  // namespace kvfork::testing
