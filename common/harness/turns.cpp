#include "common/harness/turns.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <utility>

#include "build_config.h"
#include "common/device/cpu/threads.h"
#include "common/device/host.h"

namespace layerbench {
namespace {

// Short against a neighbour's bursts, and long against the unrecorded sample that a turn starts with.
constexpr std::chrono::milliseconds kShortestTurn{3};
constexpr int kFewestSamples = 2;

constexpr int kPatienceMilliseconds = 20;

struct Baton {
  int meetings;
  int cpu;  // each core has its own neighbours, so the next turn is taken on the same one
};

void leave_the_cores() {
#if LAYERBENCH_CPU
  release_threads();
#endif
}

}  // namespace

Turns::Turns(int socket, std::function<void()> while_waiting)
    : socket_(socket), while_waiting_(std::move(while_waiting)) {
  receive(MSG_DONTWAIT);
  pass();
}

void Turns::meet() {
  ++meetings_;
  while (!is_alone_ && others_meetings_ < meetings_) pass();
}

bool Turns::resumes() {
  if (samples_ >= kFewestSamples && Clock::now() - turn_began_ >= kShortestTurn) pass();
  ++samples_;
  return std::exchange(has_waited_, false);
}

// The other takes the end of the messages for the end of this process, and never passes the turn back.
void Turns::give_way() {
  if (is_alone_) return;
  const Clock::time_point ended = Clock::now();
  leave_the_cores();
  shutdown(socket_, SHUT_WR);
  await_turn(ended);
}

void Turns::pass() {
  if (is_alone_) return;
  const Clock::time_point ended = Clock::now();
  leave_the_cores();
  const Baton baton{meetings_, sched_getcpu()};
  is_alone_ = send(socket_, &baton, sizeof baton, MSG_NOSIGNAL) != sizeof baton;
  if (!is_alone_) await_turn(ended);
}

bool Turns::receive(int flags) {
  Baton baton{};
  if (recv(socket_, &baton, sizeof baton, flags) != sizeof baton) return false;
  others_meetings_ = baton.meetings;
  host::move_to(baton.cpu);
  return true;
}

void Turns::await_turn(Clock::time_point since) {
  pollfd awaited{.fd = socket_, .events = POLLIN};
  while (poll(&awaited, 1, kPatienceMilliseconds) <= 0) while_waiting_();
  is_alone_ = !receive(0);
  turn_began_ = Clock::now();
  waited_ += turn_began_ - since;
  samples_ = 0;
  has_waited_ = true;
}

}  // namespace layerbench
