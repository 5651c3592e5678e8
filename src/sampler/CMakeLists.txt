kvfork_layer(sampler
  SOURCES distribution.cpp normaliser.cpp penalties.cpp reducer.cpp settings.cpp sliced_row.cpp
          top_tokens.cpp
  USES kernels)
