//go:build unix && !linux

package main

import "os/exec"

// startTied starts cmd. This system has no way to end it along with a killed baton.
func startTied(cmd *exec.Cmd) (untie func(), err error) { return func() {}, cmd.Start() }
