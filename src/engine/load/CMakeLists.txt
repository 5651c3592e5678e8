kvfork_layer(load SOURCES devices.cpp gpus.cpp loaded_model.cpp USES cpu families store)
