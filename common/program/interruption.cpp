#include "common/program/interruption.h"

#include <semaphore.h>

#include <array>
#include <atomic>
#include <csignal>

namespace layerbench {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};

// A semaphore, because posting to one is among the few things that a signal handler may do.
sem_t wake_up;
std::atomic<int> received{0};
std::atomic<int> put_off{0};
std::array<void (*)(int), kSignals.size()> earlier_handlers;
sigset_t earlier_mask;

void on_signal(int signal) {
  received = signal;
  sem_post(&wake_up);
}

}  // namespace

InterruptionHandler::InterruptionHandler(std::function<bool()> last_act) {
  received = put_off = 0;
  sem_init(&wake_up, 0, 0);
  waiter_ = std::thread([last_act = std::move(last_act)] {
    int signal = 0;
    do {
      put_off = signal;
      while (sem_wait(&wake_up) != 0) {
      }
      signal = received.exchange(0);
      if (signal == 0) return;
    } while (!last_act());
    std::signal(signal, SIG_DFL);
    std::raise(signal);
    std::_Exit(128 + signal);  // process 1 of a container survives its own signals
  });
  // Only threads that exist already may take the signals. Some of oneDNN's kernels point the stack at the heap, where a
  // handler's frame would overwrite other data.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kSignals) sigaddset(&blocked, signal);
  pthread_sigmask(SIG_BLOCK, &blocked, &earlier_mask);
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    earlier_handlers.at(i) = std::signal(kSignals.at(i), on_signal);
    if (kSignals.at(i) == SIGHUP && earlier_handlers.at(i) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // nohup
  }
}

InterruptionHandler::~InterruptionHandler() {
  for (std::size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals.at(i), earlier_handlers.at(i));
  pthread_sigmask(SIG_SETMASK, &earlier_mask, nullptr);
  sem_post(&wake_up);
  waiter_.join();
  sem_destroy(&wake_up);
  if (put_off != 0) std::raise(put_off);
}

}  // namespace layerbench
