kvfork_layer(decode SOURCES decoder.cpp drafter.cpp USES sampler)
