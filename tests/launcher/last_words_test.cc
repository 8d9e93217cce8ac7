#include "launcher/supervise/diagnosis.h"

#include "tests/support/checks.h"

namespace lockstep::launcher {

TEST(LastWords, AreTheExceptionAndNotWhatPythonPrintsAsItExits) {
  EXPECT_EQ(last_words(R"(Traceback (most recent call last):
  File "a.py", line 3, in <module>
KeyError: 'lr'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "a.py", line 5, in <module>
    raise Unusable("no rate")
config.Unusable: no rate
Exception ignored in: <function Loader.__del__ at 0x7f>
Traceback (most recent call last):
  File "loader.py", line 9, in __del__
AttributeError: 'NoneType' object has no attribute 'close'
/usr/lib/python3/resource_tracker.py:224: UserWarning: There appear to be 2 leaked semaphores
  warnings.warn('resource_tracker: There appear to be %d '
)"),
            "config.Unusable: no rate");
}

TEST(LastTraceback, HasItsCausesAndNeitherEarlierNorIgnoredExceptions) {
  const std::string chain = R"(Traceback (most recent call last):
  File "a.py", line 3, in <module>
KeyError: 'lr'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "a.py", line 5, in <module>
ValueError: no rate)";
  const std::string other = "Traceback (most recent call last):\n  File \"b.py\"\nOSError: no\n";
  EXPECT_EQ(last_traceback(other + chain + "\nException ignored in: x\n" + other), chain);
  EXPECT_EQ(last_traceback(other + "error: of another kind\n"), "");
}

TEST(LastWords, AreWhatAnUncaughtCppExceptionSays) {
  EXPECT_EQ(last_words(R"(terminate called after throwing an instance of 'c10::Error'
  what():  device-side assert triggered
Exception raised from check at CUDAException.cpp:44 (most recent call first):
frame #0: c10::Error::Error() + 0x57 (0x7f in libc10.so)
)"),
            "device-side assert triggered");
}

TEST(LastWords, KeepALaterPlainLineSinceTheErrorMayHaveBeenHandled) {
  EXPECT_EQ(last_words("[rank12]: OSError: no mirror\nretrying\ngiving up\n"),
            "OSError: no mirror [...] giving up");
  std::string long_after = "ERROR: one bad row\n";
  for (int step = 0; step < 100; ++step) long_after += "step done\r";
  EXPECT_EQ(last_words(long_after + "the disk is full"), "the disk is full");
}

TEST(LastWords, AreAWarningOnlyIfThereIsNothingElse) {
  EXPECT_EQ(last_words("no such device\nW0102 03:04:05 pool.cc:6] still open\n"), "no such device");
  EXPECT_EQ(last_words("warning: low on memory\n\n"), "warning: low on memory");
  EXPECT_EQ(last_words(""), "");
}

}  // namespace lockstep::launcher
