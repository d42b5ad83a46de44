#pragma once

#include <string>
#include <vector>

#include "common/results/context.h"
#include "common/results/row.h"

namespace layerbench {

// A run as text, in pieces, so that each row can be shown when it is done.
class View {
 public:
  virtual ~View() = default;

  virtual std::string header(const Context& context) const = 0;
  virtual std::string line(const Row& row) = 0;
  virtual std::string footer(const Context& context, const std::vector<Row>& rows) = 0;

 protected:
  // "NVIDIA H100 (cuda), 8 ranks"
  static std::string device_text(const Context& context);

  // Why the times are no measurement, if they aren't.
  static std::string warning_on(const Context& context);

  static std::string ceilings_text(const Context& context, std::string (*spell)(double));
};

}  // namespace layerbench
