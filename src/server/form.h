#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/exchange.h"

namespace sloop::server {

// A body of multipart/form-data. Whatever is wrong with it becomes an ApiError that says so.
class Form {
 public:
  struct Part {
    std::string name;  // Without the [] that marks an item of a list.
    std::string file_name;
    std::string_view value;
  };

  // The request must outlive it.
  explicit Form(const Request& request);

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  // Null if it is absent. It may be there only once.
  [[nodiscard]] const Part* find(std::string_view name) const;

  // An empty value counts as absent.
  [[nodiscard]] std::string text(std::string_view name, std::string_view fallback = "") const;
  [[nodiscard]] bool flag(std::string_view name) const;
  [[nodiscard]] std::optional<double> number(std::string_view name, double least,
                                             double most) const;

  // The complaint follows the field's name.
  [[noreturn]] static void refuse(std::string_view name, std::string_view complaint);

 private:
  std::vector<Part> parts_;
};

}  // namespace sloop::server
