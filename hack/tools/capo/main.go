// Command capo-webhooks serves the OpenStack provider's admission webhooks
// without its controllers, which need a cloud. It is a module of its own
// because the webhooks build only with the provider's controller-runtime.
package main

import (
	"errors"
	"flag"
	"log"

	"k8s.io/apimachinery/pkg/runtime"
	infrav1alpha1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1alpha1"
	infrav1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1beta1"
	"sigs.k8s.io/cluster-api-provider-openstack/pkg/webhooks"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func main() {
	options := webhook.Options{Host: "127.0.0.1"}
	flag.IntVar(&options.Port, "webhook-port", 9443, "port to serve on")
	flag.StringVar(&options.CertDir, "webhook-cert-dir", "", "folder that holds tls.crt and tls.key")
	flag.Parse()
	if err := serve(options); err != nil {
		log.Fatal(err)
	}
}

func serve(options webhook.Options) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(infrav1.AddToScheme(scheme), infrav1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := manager.New(restConfig, manager.Options{
		Scheme:        scheme,
		Metrics:       server.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(options),
	})
	if err != nil {
		return err
	}
	if err := errors.Join(webhooks.RegisterAllWithManager(mgr)...); err != nil {
		return err
	}
	return mgr.Start(signals.SetupSignalHandler())
}
