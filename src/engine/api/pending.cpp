#include <vector>

#include "engine/loop/pending_state.h"
#include "kvfork/branches.h"
#include "kvfork/generation.h"
#include "kvfork/hidden.h"
#include "kvfork/prefix.h"
#include "kvfork/scoring.h"

namespace kvfork {

template class Pending<Prefix>;
template class Pending<std::vector<Score>>;
template class Pending<std::vector<Beams>>;
template class Pending<std::vector<Hidden>>;
template class Pending<Branches>;
template class Pending<Pending<Branches>>;
template class Pending<std::vector<TokenLogprob>>;

}  // namespace kvfork
