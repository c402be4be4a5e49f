package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// checkHelp makes it an error to ask for the help of a command that does not exist,
// where cobra would print that of its parent. The error of a help flag is left in refusal.
func checkHelp(root *cobra.Command, refusal *error) {
	show := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		if cmd, *refusal = findCommand(cmd, cmd.Flags().Args()); *refusal == nil {
			cmd.InitDefaultHelpFlag()
			show(cmd, args)
		}
	})
	root.InitDefaultHelpCmd()
	help, _ := findCommand(root, []string{"help"})
	help.Args = func(_ *cobra.Command, words []string) error {
		_, err := findCommand(root, words)
		return err
	}
}

// findCommand follows words down from a command. Those after the last command are its arguments.
func findCommand(from *cobra.Command, words []string) (*cobra.Command, error) {
	cmd, rest, err := from.Find(words)
	if err == nil && len(rest) > 0 && cmd.HasSubCommands() {
		err = fmt.Errorf("unknown command %q for %q", rest[0], cmd.CommandPath())
	}
	return cmd, err
}
