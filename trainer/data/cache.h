#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "trainer/data/checked_file.h"

namespace lockstep::data {

/// A directory of entries that can be made again at any time. An entry is a folder of checked
/// files, named by a hash of all that decides them.
///
/// Any number of processes may share it. One makes a missing entry while the others wait. Each file
/// appears whole or not at all, and its blocks are checked as they are read, so neither a kill nor
/// a lost write can leave one that is used and wrong. Files of other names are never touched.
class Cache {
 public:
  /// The files of an entry, by name.
  using Entry = std::map<std::string, CheckedFile>;

  class Writer {
   public:
    void append(const std::string& file, std::string_view bytes) { files_.at(file).append(bytes); }
    /// Tells those who wait that the work goes on.
    void show_progress() const;

   private:
    friend Cache;
    explicit Writer(int lock) : lock_(lock) {}

    int lock_;
    std::map<std::string, CheckedFileWriter> files_;
  };

  struct Recipe {
    std::string name;
    std::vector<std::string> files;
    std::function<void(Writer&)> make;
    /// May read an entry that has been opened. If it finds damage or returns false, the entry is
    /// made again.
    std::function<bool(const Entry&)> accept = [](const Entry&) { return true; };
  };

  /// A process gives up on another that holds an entry for `patience` without showing progress.
  explicit Cache(std::string directory, Seconds patience = Seconds(600))
      : directory_(std::move(directory)), patience_(patience) {}

  /// This cache, with every change going through `files`, such as a run's fence.
  Cache through(FileSystem& files) const;
  /// A folder of this cache for the entries that only this user may read. Another user with the
  /// same data would otherwise find them, and could neither read nor replace them.
  Cache private_part() const;

  /// Opens the entry, if it is there and shows no damage. That reads a whole file only if it has
  /// been written to since it was made.
  /// Either way, no entry of that name stays more readable than the data.
  std::optional<Entry> find(const Recipe& recipe) const;
  /// Finds the entry, or else makes it. Waiting and making both give way to a stop signal.
  Entry get(const Recipe& recipe) const;

  bool is_read_only() const;

 private:
  void make(const Recipe& recipe, int lock) const;

  std::string directory_;
  Seconds patience_;
  FileSystem* files_ = &local_file_system();
  /// For a private part: where its entries were made while the data was more readable.
  std::string shared_directory_;
};

}  // namespace lockstep::data
