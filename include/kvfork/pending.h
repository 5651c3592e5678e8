#pragma once

#include <memory>

#include "kvfork/types.h"

namespace kvfork {

// A call that has started, for a program that will not block a thread on it. Model::add_listener
// says when to ask ready() again. Destroying it cancels the call. One thread uses it at a time.
template <typename Result>
class Pending {
 public:
  struct State;
  explicit Pending(std::unique_ptr<State> state);
  Pending(Pending&&) noexcept;
  Pending& operator=(Pending&&) noexcept;
  ~Pending();

  // Whether the model's steps are done with it. get() may still have a file to write, and
  // computes a stored prefix again if it comes seconds late and others needed the memory.
  bool ready() const;
  Progress progress() const;
  // Does what is left of the blocking call. It can be called once.
  Result get(const Watcher& watcher = {});

 private:
  std::unique_ptr<State> state_;
};

}  // namespace kvfork
