#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace kvfork {

// Where the step thread's time goes. When it is off, a zone costs one branch.
class Profile {
 public:
  enum class Part : std::uint8_t {
    kOutside,  // Between steps. Not reported.
    kProducts,
    kAttention,
    kHead,
    kSampling,
    kScheduling,
    kImporting,
    kWaiting,  // For the other threads to finish their last tasks.
  };

  // Charges the time that it lives to one part, less that of the zones inside it.
  class Zone {
   public:
    Zone(Profile& profile, Part part) : profile_(profile.enabled_ ? &profile : nullptr) {
      if (profile_ != nullptr) outer_ = profile_->enter(part);
    }
    Zone(const Zone&) = delete;
    Zone& operator=(const Zone&) = delete;
    ~Zone() {
      if (profile_ != nullptr) profile_->enter(outer_);
    }

   private:
    Profile* profile_;
    Part outer_ = Part::kOutside;
  };

  void enable() { enabled_ = true; }
  bool enabled() const { return enabled_; }

  // The thread pool says how many tasks each job has: no more threads than that can work on it.
  void count_job(std::size_t tasks) {
    if (!enabled_) return;
    last_tasks_ = tasks;
    most_tasks_ = std::max(most_tasks_, tasks);
  }
  std::size_t last_tasks() const { return last_tasks_; }
  // Of any one job since the last call.
  std::size_t take_most_tasks() { return std::exchange(most_tasks_, 0); }

  // A small table of seconds and shares.
  std::string report() const;

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t kParts = static_cast<std::size_t>(Part::kWaiting) + 1;

  // Returns the part that was running.
  Part enter(Part part);

  bool enabled_ = false;
  Part current_ = Part::kOutside;
  Clock::time_point since_ = Clock::now();
  std::array<std::chrono::duration<double>, kParts> spent_{};
  std::size_t last_tasks_ = 0;
  std::size_t most_tasks_ = 0;
};

}  // namespace kvfork
