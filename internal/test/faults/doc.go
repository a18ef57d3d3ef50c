// Package faults holds tests that put real Redis servers through one fault at a
// time: failovers, slot migrations, lost data, a full server, narrow ACLs and
// lagging replicas. docs/guarantees.md lists them beside what they show.
package faults
