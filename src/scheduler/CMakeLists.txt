kvfork_layer(scheduler SOURCES fair_share.cpp scan.cpp scheduler.cpp step.cpp USES cache)
