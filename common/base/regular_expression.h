#pragma once

#include <memory>
#include <string>

#include "common/base/errors.h"
#include "common/base/text.h"

namespace layerbench {

// A user's extended regular expression, as POSIX and GNU read it, with limits on its work and memory. A size
// such as 1M also matches its value in digits.
class RegularExpression {
 public:
  enum class LetterCase { matters, ignored };

  // Both throw UsageError.
  explicit RegularExpression(const std::string& expression, LetterCase letter_case = LetterCase::matters);
  bool is_in(const std::string& text) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace layerbench
