#pragma once

#include <regex.h>

#include <array>
#include <memory>
#include <string>

#include "common/base/errors.h"
#include "common/base/text.h"

namespace layerbench {

// A user's extended regular expression, as POSIX reads it.
class RegularExpression {
 public:
  enum class LetterCase { matters, ignored };

  // Throws UsageError.
  explicit RegularExpression(const std::string& expression, LetterCase letter_case = LetterCase::matters) {
    auto regex = std::make_unique<regex_t>();
    const int flags = REG_EXTENDED | REG_NOSUB | (letter_case == LetterCase::ignored ? REG_ICASE : 0);
    if (const int error = regcomp(regex.get(), expression.c_str(), flags)) {
      std::array<char, 128> cause{};
      regerror(error, regex.get(), cause.data(), cause.size());
      throw UsageError(quote(expression) + " is not a regular expression: " + cause.data());
    }
    compiled_.reset(regex.release(), [](regex_t* compiled) {
      regfree(compiled);
      delete compiled;
    });
  }

  bool is_in(const std::string& text) const { return regexec(compiled_.get(), text.c_str(), 0, nullptr, 0) == 0; }

 private:
  std::shared_ptr<regex_t> compiled_;
};

}  // namespace layerbench
