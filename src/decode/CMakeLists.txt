kvfork_layer(decode SOURCES bans.cpp beam_search.cpp decoder.cpp drafter.cpp USES sampler)
