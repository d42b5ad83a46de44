# Run at every build, with SOURCE_DIR, OUTPUT, VERSION and BENCHMARK_VERSION. Rewrites OUTPUT only if it changes.

# `git archive` fills these in. A title can hold any quote, so it stands in a comment.
# title: $Format:%s$
set(revision "$Format:%H$")
set(date "$Format:%cI$")
if(revision MATCHES "^[0-9a-f]+$")
  string(SUBSTRING ${revision} 0 12 revision)
  file(READ ${CMAKE_CURRENT_LIST_FILE} script)
  string(REGEX MATCH "\n# title: ([^\n]*)" line "${script}")
  set(title "${CMAKE_MATCH_1}")
else()
  set(revision unknown)
  set(date "")
endif()

if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=* WORKING_DIRECTORY ${SOURCE_DIR}
                  OUTPUT_VARIABLE described RESULT_VARIABLE status OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(status EQUAL 0)
    set(revision ${described})
    execute_process(COMMAND git log -1 --no-show-signature --format=%cI WORKING_DIRECTORY ${SOURCE_DIR}
                    OUTPUT_VARIABLE date OUTPUT_STRIP_TRAILING_WHITESPACE)
    execute_process(COMMAND git log -1 --no-show-signature --encoding=UTF-8 --format=%s WORKING_DIRECTORY ${SOURCE_DIR}
                    OUTPUT_VARIABLE title OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
endif()

# As escaped bytes, any title is a valid literal.
string(HEX "${title}" title)
string(REGEX REPLACE ".." "\\\\x\\0" title "${title}")

file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "common/program/version.h"

const char* const layerbench::kVersion = "@VERSION@";
const char* const layerbench::kRevision = "@revision@";
const char* const layerbench::kRevisionDate = "@date@";
const char* const layerbench::kCommitTitle = "@title@";
const char* const layerbench::kGoogleBenchmarkVersion = "@BENCHMARK_VERSION@";
]] @ONLY)
