kvfork_layer(gguf SOURCES config.cpp header.cpp model.cpp tensors.cpp vocabulary.cpp USES formats)
