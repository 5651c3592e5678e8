kvfork_layer(load SOURCES devices.cpp gpus.cpp loaded_model.cpp model_files.cpp
             USES cpu families gguf store)
