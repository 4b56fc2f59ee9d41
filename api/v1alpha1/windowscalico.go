package v1alpha1

// WindowsCalico checks that Calico can serve Windows nodes. It has no fields: {} switches it on.
type WindowsCalico struct{}
