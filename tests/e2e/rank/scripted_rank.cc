// A rank that steps as the trainer does, with two collectives a step, and misbehaves on cue.
//
//   scripted_rank FAULT RANK    that rank commits the fault once three of six steps are done

#include <unistd.h>

#include <csignal>
#include <thread>

#include "comm/mpi.h"
#include "comm/world.h"
#include "run/progress.h"
#include "run/stop_signal.h"

namespace lockstep {
namespace {

constexpr Seconds kLongWork{6};

void misbehave(const std::string& fault) {
  if (fault == "throw") throw RuntimeError("the disk is on fire");
  if (fault == "kill") std::raise(SIGKILL);
  if (fault == "freeze") std::raise(SIGSTOP);
  while (fault == "block") ::pause();
  if (fault == "evaluate") {
    const progress::PhaseScope phase(progress::Phase::kEvaluating);
    for (const Stopwatch working; working.elapsed() < kLongWork; progress::note_work()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }
  if (fault == "prepare") {
    const progress::PhaseScope phase(progress::Phase::kPreparingData);
    for (const Stopwatch working; working.elapsed() < kLongWork;) {
    }
  }
}

void take_steps(comm::World& world, const std::string& fault) {
  MPI_Comm gradients = MPI_COMM_NULL;
  comm::check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &gradients));
  progress::note_step(0);
  progress::enter(progress::Phase::kTraining);
  for (int done = 0; done < 6; progress::note_step(++done)) {
    world.together([&] {
      if (done == 3) misbehave(fault);
    });
    if (done == 3 && fault == "skip") continue;
    comm::MpiRequests requests;
    comm::check_mpi(MPI_Ibarrier(gradients, requests.add()));
    requests.wait(world.timeout(), "gradients");
  }
}

ExitCode act(const std::string& fault, int culprit) {
  catch_stop_signals();
  progress::enter(progress::Phase::kStarting);
  comm::World world;
  ExitCode code = ExitCode::kFinished;
  try {
    take_steps(world, world.rank() == culprit ? fault : "");
    progress::note_exit(code);
  } catch (const SharedError& error) {
    code = error.code();
    progress::note_exit(code, error.what());
  }
  while (fault == "linger") ::pause();
  world.leave(code);
  return code;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return argc != 3
             ? 2
             : lockstep::run_program([&] { return lockstep::act(argv[1], std::stoi(argv[2])); });
}
