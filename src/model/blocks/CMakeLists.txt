kvfork_layer(blocks
  SOURCES attention.cpp convolution.cpp delta_net.cpp experts.cpp mamba.cpp mlp.cpp
          per_layer_inputs.cpp rope.cpp
  USES model)
