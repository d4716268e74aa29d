#include "chat/grammar/number_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <vector>

#include "base/error.h"

namespace sloop {
namespace {

using jinja::Value;
// A number in units of its last decimal.
using Fixed = __int128;

// A model that has begun to repeat a digit must come to an end.
constexpr int kMaxDigits = 19;
constexpr int kMaxDecimals = 17;

Fixed power_of_ten(int exponent) {
  return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1);
}

// Rounded up from its shortest decimal form, so that a bound of 0.1 admits "0.1".
Fixed round_up(double number, int decimals) {
  std::array<char, 400> buffer = {};
  char* end = std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                            std::min(std::abs(number), 1e20), std::chars_format::fixed)
                  .ptr;
  std::string digits(buffer.data(), end);
  const size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  const bool is_cut = digits.size() > point + decimals;
  digits.resize(point + decimals, '0');
  Fixed size = 0;
  for (const char digit : digits) {
    size = size * 10 + (digit - '0');
  }
  return number < 0 ? -size : size + (is_cut ? 1 : 0);
}

// The least value within a lower bound. With `sign` -1, the same for an upper bound, negated.
std::optional<Fixed> least_of(const Value& schema, std::string_view inclusive,
                              std::string_view exclusive, double sign, int decimals) {
  constexpr double kExact = 0x1p53;  // From here on, a bound may have been rounded outwards.
  std::optional<Fixed> least;
  for (const std::string_view name : {inclusive, exclusive}) {
    if (const std::optional<double> bound = number_keyword(schema, name)) {
      const bool is_open = name == exclusive || std::abs(*bound) >= kExact;
      const double value = is_open ? std::nextafter(sign * *bound, HUGE_VAL) : sign * *bound;
      least = std::max(least, std::optional(round_up(value, decimals)));
    }
  }
  return least;
}

// Spells the numbers of a range that has no negative ones, digit by digit and with no exponent.
class RangeWriter {
 public:
  RangeWriter(Rules& rules, int decimals) : rules_(&rules), decimals_(decimals) {}

  std::string write(Fixed least, Fixed most) {
    std::vector<std::string> lengths;
    for (int digits = 1; digits <= kMaxDigits; ++digits) {
      const int places = digits + decimals_;
      const Fixed low = std::max(least, digits == 1 ? 0 : power_of_ten(places - 1));
      const Fixed high = std::min(most, power_of_ten(places) - 1);
      if (low <= high) {
        lengths.push_back(last_places(places, low, high));
      }
    }
    return rules_->add(any_of(lengths));
  }

 private:
  // Decimals that are zeros up to the end may be left out.
  std::string last_places(int places, Fixed low, Fixed high) {
    if (low == 0 && high == power_of_ten(places) - 1) {
      return any_places(places);
    }
    const Fixed unit = power_of_ten(places - 1);
    std::vector<std::string> options;
    for (Fixed first = low; first <= high;) {
      // One digit with part of what may follow it, or several with all of it.
      const bool is_whole = first % unit == 0 && high - first >= unit - 1;
      const Fixed last =
          is_whole ? (high + 1) / unit * unit - 1 : std::min(high, first / unit * unit + unit - 1);
      options.push_back(fmt::format("[{}-{}] {}", static_cast<int>(first / unit),
                                    static_cast<int>(last / unit),
                                    last_places(places - 1, first % unit, last % unit)));
      first = last + 1;
    }
    return rules_->add(fmt::format("({} {}){}", places == decimals_ ? R"(".")" : "",
                                   any_of(options), places <= decimals_ && low == 0 ? "?" : ""));
  }

  std::string any_places(int places) {
    if (places == 0) {
      return "";
    }
    return rules_->add(fmt::format("({} [0-9] {}){}", places == decimals_ ? R"(".")" : "",
                                   any_places(places - 1), places <= decimals_ ? "?" : ""));
  }

  Rules* rules_;
  int decimals_;
};

// Has a rule for each remainder that the digits so far may leave.
std::string positive_multiples(Rules& rules, int step) {
  return rules.add_once(fmt::format("multiples of {}", step), [&](const std::string& name) {
    std::vector<std::string> remainders(step);
    std::ranges::generate(remainders, [&] { return rules.reserve_name(); });
    const auto next_digits = [&](int remainder, int first) {
      std::vector<std::string> options;
      for (int digit = first; digit <= 9; ++digit) {
        options.push_back(
            fmt::format(R"("{}" {})", digit, remainders[(remainder * 10 + digit) % step]));
      }
      return any_of(options);
    };
    rules.define(name, next_digits(0, 1));
    for (int remainder = 0; remainder < step; ++remainder) {
      rules.define(remainders[remainder], next_digits(remainder, 0) + (remainder == 0 ? "?" : ""));
    }
  });
}

std::string multiples(Rules& rules, double wanted_step, std::optional<Fixed> least,
                      std::optional<Fixed> most) {
  constexpr int kMaxStep = 1024;
  constexpr int kMaxListed = 2048;
  const int step = static_cast<int>(std::clamp<double>(wanted_step, 1, kMaxStep));
  std::vector<std::string> options;
  if (step == wanted_step && least && most && (*most - *least) / step <= kMaxListed) {
    for (Fixed value = *least / step * step; value <= *most; value += step) {
      if (value >= *least) {
        options.push_back(fmt::format("\"{}\"", value));
      }
    }
  } else if (step == wanted_step && !most && (!least || (*least > -step && *least <= step))) {
    options.push_back((least ? "" : R"("-"? )") + positive_multiples(rules, step));
    if (least.value_or(0) <= 0) {
      options.emplace_back(R"("0")");
    }
  } else {
    fail(R"("multipleOf" can be enforced only as a whole number up to {}, and only for all of )"
         "its multiples, those from zero up, or at most {} of them",
         kMaxStep, kMaxListed);
  }
  if (options.empty()) {
    fail(R"(no number between "minimum" and "maximum" fits "multipleOf")");
  }
  return rules.add(any_of(options));
}

}  // namespace

std::string number_rule(Rules& rules, const Value& schema, bool integer) {
  const std::optional<double> step = number_keyword(schema, "multipleOf");
  const int decimals = integer || step ? 0 : kMaxDecimals;
  const std::optional<Fixed> lower = least_of(schema, "minimum", "exclusiveMinimum", 1, decimals);
  std::optional<Fixed> upper = least_of(schema, "maximum", "exclusiveMaximum", -1, decimals);
  if (upper) {
    upper = -*upper;
  }
  if (step && *step != 1) {
    return multiples(rules, *step, lower, upper);
  }
  if (!lower && !upper) {
    const std::string fraction =
        fmt::format(R"(("." [0-9]{{1,{}}})? ([eE] [+-]? [0-9]{{1,2}})?)", kMaxDecimals);
    return rules.add(fmt::format(R"("-"? ("0" | [1-9] [0-9]{{0,{}}}) {})", kMaxDigits - 1,
                                 decimals > 0 ? fraction : ""));
  }

  const Fixed largest = power_of_ten(kMaxDigits + decimals) - 1;
  const Fixed least = std::max(lower.value_or(-largest), -largest);
  const Fixed most = std::min(upper.value_or(largest), largest);
  if (least > most) {
    fail(R"(no number of up to {} digits and {} decimals fits "minimum" and "maximum")", kMaxDigits,
         decimals);
  }
  RangeWriter writer(rules, decimals);
  std::vector<std::string> signs;
  if (least < 0) {
    signs.push_back(R"("-" )" + writer.write(std::max<Fixed>(-most, 1), -least));
  }
  if (most >= 0) {
    signs.push_back(writer.write(std::max<Fixed>(least, 0), most));
  }
  return rules.add(any_of(signs));
}

}  // namespace sloop
