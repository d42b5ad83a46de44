#pragma once

// Defined in a file that the build generates, so that a new commit recompiles only that.
namespace layerbench {

extern const char* const kVersion;
extern const char* const kRevision;
extern const char* const kRevisionDate;
extern const char* const kCommitTitle;
extern const char* const kGoogleBenchmarkVersion;

}  // namespace layerbench
