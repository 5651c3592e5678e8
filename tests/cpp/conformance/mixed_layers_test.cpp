// Layers of different shapes on the same pages each give the bits that they give alone.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <vector>

#include "conformance/harness/rig.h"

namespace kvfork::testing {
namespace {

constexpr std::size_t kQueryWidth = 48;  // In every layer, so that any can be the hidden state.

class MixedLayers : public TargetTest {
 protected:
  // Runs every layer in two steps that part within a page, and returns the last layer's outputs
  // and all that is stored.
  static States run(const std::vector<LayerShape>& layers, const std::vector<Table>& inputs) {
    StateShape shape;
    shape.layers = layers;
    shape.hidden_size = kQueryWidth;
    Rig rig(target(), shape);
    Activations& qkv = rig.activations();
    Activations& out = rig.activations();
    std::vector<const Matrix*> tables;  // No weights may be packed within a step.
    tables.reserve(inputs.size());
    for (const Table& input : inputs) tables.push_back(&rig.lookup(input));
    for (const std::size_t position : {0, 25}) {
      rig.step(rig.straight_batch(25, position), [&] {
        for (std::size_t layer = 0; layer < layers.size(); ++layer) {
          rig->embed(*tables[layer], nullptr, qkv);
          rig->attend(qkv, {layer, kQueryWidth / layers[layer].head_dim}, out);
        }
        rig.finish_unchanged(out);
      });
    }
    const States states = rig.export_states(1, 0, 18);
    rig.import_states(states, 2, 7);
    EXPECT_TRUE(rig.export_states(2, 7, 18) == states);
    return states;
  }
};

TEST_P(MixedLayers, EachIsAsItIsAlone) {
  const std::vector<LayerShape> layers = {{2, 12}, {1, 24}, {4, 6}};
  std::vector<Table> inputs(layers.size());
  States expected = {Table(18), Table(18)};
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    inputs[layer] = random_table(dice, 25, kQueryWidth + 2 * layers[layer].width());
    const States alone = run({layers[layer]}, {inputs[layer]});
    for (std::size_t token = 0; token < 18; ++token) {
      std::ranges::copy(alone.keys[token], std::back_inserter(expected.keys[token]));
      std::ranges::copy(alone.values[token], std::back_inserter(expected.values[token]));
    }
    expected.hidden = alone.hidden;
  }
  EXPECT_TRUE(run(layers, inputs) == expected);
}

KVFORK_ON_EVERY_TARGET(MixedLayers);

}  // namespace
}  // namespace kvfork::testing
