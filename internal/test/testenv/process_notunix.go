//go:build !unix

package testenv

import (
	"errors"
	"fmt"
	"os"
)

func signalPause(*os.Process, bool) error {
	return fmt.Errorf("pausing a process: %w", errors.ErrUnsupported)
}
