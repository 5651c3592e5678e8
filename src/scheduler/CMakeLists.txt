kvfork_layer(scheduler SOURCES fair_share.cpp scheduler.cpp step.cpp USES cache)
