// The whole public interface.
#pragma once

#include "kvfork/branches.h"
#include "kvfork/device.h"
#include "kvfork/error.h"
#include "kvfork/generation.h"
#include "kvfork/hidden.h"
#include "kvfork/model.h"
#include "kvfork/pending.h"
#include "kvfork/prefix.h"
#include "kvfork/sampling.h"
#include "kvfork/scoring.h"
#include "kvfork/store.h"
#include "kvfork/types.h"
