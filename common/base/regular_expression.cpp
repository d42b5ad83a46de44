#include "common/base/regular_expression.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "common/base/figures.h"

namespace layerbench {
namespace {

constexpr std::uint32_t kMostSteps = 1'000'000;
constexpr std::uint32_t kMostHeapKiB = 16 * 1024;

// A ] may stand first in brackets, and closes a class such as [:digit:] within them.
std::size_t length_of_brackets(std::string_view text) {
  std::size_t at = text.starts_with("[^") ? 3 : 2;
  while (at < text.size() && text[at] != ']') {
    at = text.substr(at).starts_with("[:") ? std::min(text.find(":]", at), text.size()) + 2 : at + 1;
  }
  return std::min(at + 1, text.size());
}

bool is_word_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

// "1M", if the text starts with such a word. Nine digits can't overflow.
std::string_view leading_size(std::string_view text) {
  const std::string_view word = text.substr(0, std::ranges::find_if_not(text, is_word_letter) - text.begin());
  const bool is_size = word.size() > 1 && word.size() <= 10 &&
                       word.find_first_not_of("0123456789") == word.size() - 1 && size_shift(word.back()) > 0;
  return is_size ? word : "";
}

// Names spell sizes out. The word itself still matches, as in a model's name.
std::string either_spelling(std::string_view size) {
  const Index value = parse_number<Index>(size.substr(0, size.size() - 1)).value() << size_shift(size.back());
  return fmt::format("(?:{}|(?<![0-9]){}(?![0-9]))", size, value);
}

std::string_view first_token(std::string_view text) {
  return text.substr(0, text[0] == '[' ? length_of_brackets(text) : text[0] == '\\' ? 2 : 1);
}

// PCRE2's own converter drops back-references and GNU's escapes. These are the spellings that it would misread.
std::string in_perl_syntax(std::string_view posix) {
  std::string perl;
  while (!posix.empty()) {
    if (const std::string_view size = leading_size(posix);
        !size.empty() && (perl.empty() || !is_word_letter(perl.back()))) {
      perl += either_spelling(size);
      posix.remove_prefix(size.size());
      continue;
    }
    const std::string_view token = first_token(posix);
    if (token == "\\<" || token == "\\>") {
      perl += token == "\\<" ? "[[:<:]]" : "[[:>:]]";
    } else if (posix.starts_with("{,")) {
      perl += "{0";
    } else {
      for (const char letter : token) perl.append(letter == '\\' && token[0] == '[' ? 2 : 1, letter);
    }
    posix.remove_prefix(token.size());
  }
  return perl;
}

std::string cause_of(int error) {
  std::array<PCRE2_UCHAR, 256> cause{};
  pcre2_get_error_message(error, cause.data(), cause.size());
  return reinterpret_cast<const char*>(cause.data());
}

PCRE2_SPTR bytes_of(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

struct RegularExpression::Compiled {
  std::string expression;
  std::shared_ptr<pcre2_code> code;
  std::shared_ptr<pcre2_match_context> limits;
};

RegularExpression::RegularExpression(const std::string& expression, LetterCase letter_case) {
  const std::string perl = in_perl_syntax(expression);
  const std::uint32_t options =
      PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY | (letter_case == LetterCase::ignored ? PCRE2_CASELESS : 0);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const Compiled compiled{
      expression,
      {pcre2_compile(bytes_of(perl), perl.size(), options, &error, &offset, nullptr), pcre2_code_free},
      {pcre2_match_context_create(nullptr), pcre2_match_context_free}};
  if (!compiled.code) throw UsageError(quote(expression) + " is not a regular expression: " + cause_of(error));
  pcre2_set_match_limit(compiled.limits.get(), kMostSteps);
  pcre2_set_heap_limit(compiled.limits.get(), kMostHeapKiB);
  compiled_ = std::make_shared<Compiled>(compiled);
}

// Without backtracking, under which (.*)*x would take for ever, unless back-references need it.
bool RegularExpression::is_in(const std::string& text) const {
  const pcre2_code* code = compiled_->code.get();
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::uint32_t back_references = 0;
  pcre2_pattern_info(code, PCRE2_INFO_BACKREFMAX, &back_references);
  std::array<int, 65536> states;
  const int status = back_references > 0
                         ? pcre2_match(code, bytes_of(text), text.size(), 0, 0, match.get(), compiled_->limits.get())
                         : pcre2_dfa_match(code, bytes_of(text), text.size(), 0, PCRE2_DFA_SHORTEST, match.get(),
                                           compiled_->limits.get(), states.data(), states.size());
  if (status < PCRE2_ERROR_NOMATCH) {
    throw UsageError(quote(compiled_->expression) + " is too costly for " + quote(text) + ": " + cause_of(status));
  }
  return status != PCRE2_ERROR_NOMATCH;
}

}  // namespace layerbench
