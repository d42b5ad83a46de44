#include "common/program/crash.h"

#include <fmt/core.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

namespace layerbench {
namespace {

constexpr std::array kFatalSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
constexpr int kExited = -1;

sem_t has_crashed;
std::atomic<int> crash_cause{0};
std::atomic<pid_t> watched{0};  // not the processes that a kernel's compiler forks
std::array<struct sigaction, kFatalSignals.size()> earlier_actions;
std::array<char, 1 << 16> spare_stack;  // for the thread that has overflowed its own
stack_t earlier_stack;
std::atomic<pid_t> waiting_thread{0};

void stop_here(int what) {
  // A kernel's threads often fault together.
  if (int none = 0; crash_cause.compare_exchange_strong(none, what)) sem_post(&has_crashed);
  while (true) pause();
}

void on_fatal_signal(int signal) {
  if (watched == getpid() && waiting_thread != gettid()) stop_here(signal);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_exit_call() {
  if (watched == getpid()) stop_here(kExited);
}

}  // namespace

CrashHandler::CrashHandler(std::function<void(const std::string&)> last_act) {
  crash_cause = 0;
  sem_init(&has_crashed, 0, 0);
  waiter_ = std::thread([last_act = std::move(last_act)] {
    while (sem_wait(&has_crashed) != 0) {
    }
    const int signal = crash_cause;
    if (signal == 0) return;
    waiting_thread = gettid();
    last_act(signal == kExited ? "called exit()" : fmt::format("crashed: {} (signal {})", strsignal(signal), signal));
    if (signal != kExited) on_fatal_signal(signal);
    std::_Exit(1);
  });
  watched = getpid();
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
  sigaltstack(&stack, &earlier_stack);
  struct sigaction action {};
  action.sa_handler = on_fatal_signal;
  action.sa_flags = SA_ONSTACK;
  for (std::size_t i = 0; i < kFatalSignals.size(); ++i)
    sigaction(kFatalSignals.at(i), &action, &earlier_actions.at(i));
  std::atexit(on_exit_call);
}

CrashHandler::~CrashHandler() {
  watched = 0;
  for (std::size_t i = 0; i < kFatalSignals.size(); ++i)
    sigaction(kFatalSignals.at(i), &earlier_actions.at(i), nullptr);
  sigaltstack(&earlier_stack, nullptr);
  sem_post(&has_crashed);
  waiter_.join();
  sem_destroy(&has_crashed);
}

}  // namespace layerbench
