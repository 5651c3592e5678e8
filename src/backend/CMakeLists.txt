kvfork_layer(backend SOURCES formats.cpp self_check.cpp trial.cpp USES tensor sampler)
