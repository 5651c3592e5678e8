kvfork_layer(scheduler SOURCES scheduler.cpp USES cache)
