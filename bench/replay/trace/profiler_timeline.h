#pragma once

#include <deque>
#include <string>

#include "bench/replay/trace/trace.h"

namespace layerbench::replay {

// What a profile shows around its collectives: NCCL's kernels and the user's markers. Times are in microseconds.
class ProfilerTimeline {
 public:
  struct Event {
    double start;
    Index id;  // that its kernels have too
    Index thread;
    Entry entry;
  };

  void add_kernel(double start, double duration, Index id, Op op);
  void add_marker(double start, double duration, Index thread, std::string_view name);

  static void sort(std::deque<Event>& events);

  // Both take sorted events, and are for one use.
  void set_gpu_times(std::deque<Event>& events);
  void set_markers(std::deque<Event>& events, Recording& recording);

 private:
  struct Kernel {
    double start;
    Index id;
    float duration;
    Op op;  // as its name says
  };

  struct Marker {
    double start;
    double end;
    Index thread;
    int name;
  };

  std::deque<Kernel> kernels_;
  std::deque<Marker> markers_;
  Interned<std::string> marker_names_;
};

}  // namespace layerbench::replay
