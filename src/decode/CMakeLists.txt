kvfork_layer(decode SOURCES bans.cpp decoder.cpp drafter.cpp USES sampler)
