#include "simulator.h"

#include <algorithm>
#include <utility>

namespace kvfork::bench {
namespace {

// Assumed, for waking the cores and hearing from the last: some tens of cache misses.
constexpr double kBarrierSeconds = 5e-6;

double schedule(std::span<const double> tasks, std::size_t cores) {
  std::vector<double> busy_until(cores);
  for (const double task : tasks) *std::ranges::min_element(busy_until) += task;
  return std::ranges::max(busy_until) + (cores > 1 && tasks.size() > 1 ? kBarrierSeconds : 0);
}

}  // namespace

CoreSimulator::CoreSimulator(std::span<const std::size_t> cores, double layers) : layers_(layers) {
  for (const std::size_t count : cores) machines_.push_back({.cores = count});
  ThreadPool::simulator = this;
}

CoreSimulator::~CoreSimulator() { ThreadPool::simulator = nullptr; }

double CoreSimulator::lap() {
  const auto end = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(end - std::exchange(lap_start_, end)).count();
}

void CoreSimulator::pass_serial_time() {
  const double seconds = lap() * (is_between_steps_ ? 1 : layers_);
  for (Machine& machine : machines_) machine.seconds += seconds;
}

std::vector<CoreSimulator::Machine> CoreSimulator::restart() {
  const std::scoped_lock lock(mutex_);
  is_between_steps_ = true;
  pass_serial_time();
  const std::vector<Machine> ended = machines_;
  for (Machine& machine : machines_) machine = {.cores = machine.cores};
  return ended;
}

void CoreSimulator::run(const ThreadPool::Job& job) {
  const std::scoped_lock lock(mutex_);
  pass_serial_time();
  is_between_steps_ = false;
  std::vector<double> tasks(job.count);
  for (std::size_t index = 0; index < job.count; ++index) {
    job.call(job.task, index, 0);
    tasks[index] = lap();
  }
  for (Machine& machine : machines_) machine.seconds += layers_ * schedule(tasks, machine.cores);
  lap();
}

std::chrono::steady_clock::time_point CoreSimulator::now() {
  const std::scoped_lock lock(mutex_);
  is_between_steps_ = true;
  pass_serial_time();
  const std::chrono::duration<double> passed(machines_.back().seconds);
  return std::chrono::steady_clock::time_point(
      std::chrono::duration_cast<std::chrono::steady_clock::duration>(passed));
}

}  // namespace kvfork::bench
